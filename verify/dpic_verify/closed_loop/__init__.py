"""Claims about whole episodes: a policy in a loop with a system's equations."""
