"""Networks that are saved as their weights."""
