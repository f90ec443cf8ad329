"""Trees whose splits and leaves are sums of any width: imitation by a soft tree, then policy gradient."""
