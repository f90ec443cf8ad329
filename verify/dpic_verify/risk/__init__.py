"""Risks: how often sampled episodes fail, and a search for the mildest failure."""
