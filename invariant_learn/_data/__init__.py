"""Read and check what users pass as X, y, groups and weights."""
