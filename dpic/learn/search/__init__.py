"""From episodes to a better tree, by a list of stages. `stages` has the list, and `runs` is the way in."""
