"""Claims about systems with `flow`: differential equations, with the action held for a period.

`plants` writes the loop as programs. `forms` evaluates one on a set of `zonotopes`, `integration` encloses
the solutions over a substep, and `periods` follows a set from decision to decision. `cases` cuts sets where
the policy switches, `proving` splits the starts and refines, and `refuting` looks for a failing episode.
"""
