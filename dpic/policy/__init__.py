"""The Policy: its value, its evaluators, its files and its rule text."""
