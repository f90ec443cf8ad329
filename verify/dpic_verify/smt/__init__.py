"""Formulas and whole policies as SMT-LIB text, and the one module that calls Z3."""
