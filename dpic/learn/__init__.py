"""From a teacher's scores to a small tree."""
