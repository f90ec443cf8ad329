"""The default method: imitate on the tree's own states, then search on return."""
