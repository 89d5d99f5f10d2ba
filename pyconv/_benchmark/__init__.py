"""The implementation of `pyconv bench`. The repository's `benchmarks/` reuses its timer and its NumPy baseline."""
