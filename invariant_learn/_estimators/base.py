"""What every estimator offers: fit, transform, and the measure of what is left."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from .. import metrics
from .._inputs.targets import warn_if_misaligned
from . import fingerprints, saving
from .inference import feature_function, map_rows
from .training import Training


class NetworkEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Training):
    """A transformer that trains a network on rows, labels and groups."""

    # Requested by default, so that switching routing on is all that a user has to do.
    __metadata_request__fit: ClassVar = {"groups": True}

    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Train. If this raises, the estimator stays as it was.

        Parameters
        ----------
        X : array, tensor, memory map, sparse matrix or DataFrame
            A table, windows (rows, channels, time) or images (rows, channels, height, width).
        y : array-like of shape (n_samples,)
            The labels.
        groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
            The attribute to remove. Several columns stand for their combinations.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for every loss.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            draft._train(draft._prepare(X, y, groups, sample_weight))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the features of X: float32 for float32 input, and float64 otherwise."""
        check_is_fitted(self)
        return self._map(feature_function(self.net_.module_), X)

    def _map(self, function: Callable[..., np.ndarray], X: Any, dtype: Any = None) -> np.ndarray:
        X, _ = self._separate(X, None)
        if dtype is None:
            dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {X.dtype}
            dtype = np.float32 if dtypes == {np.dtype("float32")} else np.float64
        return map_rows(function, X, self._preprocessor, dtype)

    def invariance_score(self, X: Any, groups: Any = None, **options: Any) -> float:
        """Return how well the features of X hide the groups, from 0 (not at all) to 1.

        Pass rows that ``fit`` did not see. A high score means that these attackers failed,
        not that all would. ``options`` go to `invariant_learn.metrics.invariance_score`.
        """
        X, groups = self._scored_rows(X, groups)
        return metrics.invariance_score(X, groups, transformer=self, **options)

    def invariance_report(
        self, X: Any, groups: Any = None, y: Any = None, **options: Any
    ) -> metrics.InvarianceReport:
        """Print and return what each attacker learns about the groups from the features of X.

        Pass rows that ``fit`` did not see. ``options`` go to
        `invariant_learn.metrics.invariance_report`.
        """
        X, groups = self._scored_rows(X, groups)
        return metrics.invariance_report(X, groups, y, transformer=self, **options)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of ``transform``."""
        check_is_fitted(self)
        return super().get_feature_names_out(self._features_among(input_features))

    def _features_among(self, columns: Any) -> list[Any] | None:
        dropped = self._as_fitted()._group_columns()
        return None if columns is None else [name for name in columns if name not in dropped]

    def _scored_rows(self, X: Any, groups: Any) -> tuple[Any, Any]:
        check_is_fitted(self)
        warn_if_misaligned(X, groups)
        X, groups = self._separate(X, groups)
        if groups is None:
            raise ValueError("This needs the groups of these rows. Pass groups=a.")
        if fingerprints.found_in(X, self._preprocessor, *self._fingerprints):
            warnings.warn(
                "X seems to hold rows that fit saw. Their features were trained to look alike, so "
                "the result may understate the leak. Pass held-out rows.",
                stacklevel=3,
            )
        return X, groups

    @property
    def _n_features_out(self) -> int:
        return self.net_.module_.encoder.width

    @property
    def history_(self) -> History:
        return self.net_.history

    def __getstate__(self) -> dict[str, Any]:
        return saving.save(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        saving.load(self, state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.preprocess)
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
