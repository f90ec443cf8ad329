"""Reading a `[system]` and its claims into expressions. Nothing here imports from the provers."""
