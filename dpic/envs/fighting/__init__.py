"""The fighting task."""
