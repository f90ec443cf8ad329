"""Side-by-side measurements. `python -m benchmarks` reruns them and rewrites docs/benchmarks.md."""
