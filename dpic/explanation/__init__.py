"""Importance, pictures and the report's page."""
