"""Distil a neural policy into a small tree, compile it, and prove it safe."""
