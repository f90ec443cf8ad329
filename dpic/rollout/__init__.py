"""Episodes in Gymnasium, and what they measure."""
