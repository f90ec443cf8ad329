"""The expressions of splits, rules, shields and equations: their types, parser, evaluators and printer."""
