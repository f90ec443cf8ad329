"""Other libraries' trees, and rule text, as a Policy."""
