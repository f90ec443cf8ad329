"""Features as further columns for the learner, and the ranges of arrays that it offers itself."""
