"""Claims about whole episodes: a policy in a loop with a system's equations.

`spec` reads the system and its claims. `loops` writes them and the policy onto one `tape`, which `simulation`
runs on states and `sets` on sets of states. The `engines` use those to prove or refute a claim, and
`deciding` gives the verdict.
"""
