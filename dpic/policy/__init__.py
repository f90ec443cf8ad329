"""The Policy type, its evaluators, rule expressions and files. Imports nothing else of dpic."""
