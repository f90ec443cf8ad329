"""The driving task."""
