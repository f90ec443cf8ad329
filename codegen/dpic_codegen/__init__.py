"""From a Policy to source code."""
