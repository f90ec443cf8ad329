"""Rule files: rules, a system and its claims, read into expressions."""
