"""Shields from claims: synthesis of the actions that keep a system in a controlled invariant set."""
