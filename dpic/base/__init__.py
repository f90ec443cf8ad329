"""What every other part needs: errors, files written whole, floats, and names."""
