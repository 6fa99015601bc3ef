"""k-means, for the codes of `Anonymizer` and the strata of `SurrogateAnonymizer`."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def k_means(X: np.ndarray, count: int, seed: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Return ``count`` centres. Some are equal if there are fewer distinct rows."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = KMeans(count, n_init=3, random_state=seed).fit(X, sample_weight=weights)
    return model.cluster_centers_
