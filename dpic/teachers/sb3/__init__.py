"""Stable-Baselines3's checkpoints and live models."""
