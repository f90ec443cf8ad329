"""Questions about one decision: rules, shields, differences and robustness."""
