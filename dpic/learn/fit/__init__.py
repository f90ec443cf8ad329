"""From rows of observations, with costs or target actions, to a tree. `fitting` is the way in."""
