import numpy as np

NAMES = np.array(["cycle", "run", "sit", "walk"])


def people(n_people=12, n_rows=80, seed=0):
    """Each person has an offset, and each of their activities a smaller one of its own."""
    means = np.random.default_rng(5).normal(size=(4, 8)) * 1.6
    rng = np.random.default_rng(seed)
    who, y = np.repeat(np.arange(n_people), n_rows), rng.integers(4, size=n_people * n_rows)
    offsets = 1.6 * rng.normal(size=(n_people, 1, 8)) + 0.6 * rng.normal(size=(n_people, 4, 8))
    return means[y] + offsets[who, y] + rng.normal(size=(len(y), 8)), NAMES[y], who
