"""Branch and bound on the scores of ensembles."""
