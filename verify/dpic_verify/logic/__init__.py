"""Formulas over inputs, and what boxes and intervals can settle about them."""
