"""Networks and Q-ensembles as action scores, and training them."""
