"""Equations and policies as one straight-line program, which provers and compiled episodes both run."""
