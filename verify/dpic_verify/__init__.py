"""From a Policy and rules to verdicts."""
