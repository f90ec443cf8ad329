"""Jinja templates, a folder a target."""
