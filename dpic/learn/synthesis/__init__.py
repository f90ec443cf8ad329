"""From returns and the margins of claims to a small tree, with or without a teacher to start from."""
