"""Shields for piecewise-linear plants of any number of variables, from invariant polytopes."""
