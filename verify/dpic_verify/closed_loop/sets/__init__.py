"""Sound over-approximations of sets of states, and of their images under a step of the loop."""
