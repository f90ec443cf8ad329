"""Certificates: the sets that make a proof, in a file, and a checker that shares no code with the engines."""
