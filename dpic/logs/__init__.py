"""Logs of observations, with or without what a policy made of them."""
