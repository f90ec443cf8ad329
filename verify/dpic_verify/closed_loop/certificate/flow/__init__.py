"""The checker of proofs about systems with `flow`, in NumPy. Each array has a row for each of many sets.

`zonotopes` are the sets, `forms` is arithmetic on them, and `terms` evaluates expressions and the policy.
`substeps` follows the equations, `episodes` holds the sets to the claim, and `proofs` reads the file's part.
"""
