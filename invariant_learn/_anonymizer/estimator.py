"""The anonymizer's scikit-learn contract."""

import os
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._estimators.base import NetworkEstimator
from .._estimators.data import Data
from .._estimators.docstrings import documented
from .._estimators.inference import feature_function, map_rows
from .._sklearn import COUNT, NON_NEGATIVE, POSITIVE, fraction, one_of
from .._training.stack import Job
from ..metrics import Certificate, certify_codes
from ..objectives import Objective, Setup
from ..objectives._apm import APM
from ..objectives._reconstruction import Reconstruction
from . import codebook, tables

_CODEBOOK_ROWS = 20_000
_LAMBDA = {"label": 3.0, "signal": 1.0}
_NOISE = {"label": 0.3, "signal": 1.0}


def _secret_normal(shape: tuple[int, ...]) -> np.ndarray:
    """Draw from the operating system: noise that a seed can regenerate can be subtracted."""
    bits = np.frombuffer(os.urandom(8 * int(np.prod(shape))), dtype=np.uint64) >> np.uint64(12)
    return ndtri((bits + 0.5) / 2**52).reshape(shape)


@documented
@dataclass(eq=False, repr=False)
class Anonymizer(NetworkEstimator):
    """Release rows that keep the label, or the signal, and little of the group.

    Continuous features leak however they are trained. So after training an APM encoder,
    this limits what each row can carry. Check the result with ``certify`` and
    ``invariance_report``, and read the threat model in docs/anonymize.md: several rows
    known to come from one person leak more than one.

    Parameters
    ----------
    keep : "label" or "signal", default="label"
        "label" keeps y, and is little more than releasing a prediction. "signal" also keeps
        what it can of X, for tasks that nobody declared; y is then optional.
    release : "codebook" or "noise", default="codebook"
        Snap each row to one of a few learned vectors, or add Gaussian noise. Noise comes
        from the operating system, never from ``random_state``. Release each row once:
        averaging several releases removes it.
    n_codes : int or "auto", default="auto"
        Size of the codebook; each predicted label gets at least one code. "auto" grows it
        until it explains 90% of the features' variance or starts to name the group.
    noise : float or "auto", default="auto"
        Standard deviation of the released noise, relative to the features' own: 0.3 for
        "label" and 1 for "signal".
    output : "features" or "table", default="features"
        "table" decodes each released row into the input's columns, units and types. It
        needs ``keep="signal"``.
    lambda_ : float or "auto", default="auto"
        Weight of APM's penalty: 3 for "label" and 1 for "signal". 0 trains with none.
    gamma : float, default=0.7
        How much of a centroid survives each step.
    <kappa>
    <common>

    Attributes
    ----------
    codebook_ : ndarray of shape (n_codes, n_components), or None with noise
    <attributes>

    Examples
    --------
    >>> import numpy as np
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch()
    >>> anonymizer = Anonymizer(n_codes=10, max_epochs=20, random_state=0)
    >>> released = anonymizer.fit_transform(watch.data, watch.target, groups=watch.groups)
    >>> len(np.unique(released, axis=0))
    10
    """

    keep: str = "label"
    _: KW_ONLY
    release: str = "codebook"
    n_codes: int | str = "auto"
    noise: float | str = "auto"
    output: str = "features"
    lambda_: float | str = "auto"
    gamma: float = 0.7
    kappa: int = 1

    _parameter_constraints: ClassVar = NetworkEstimator._parameter_constraints | {
        "keep": [one_of("label", "signal")],
        "release": [one_of("codebook", "noise")],
        "n_codes": [COUNT, one_of("auto")],
        "noise": [POSITIVE, one_of("auto")],
        "output": [one_of("features", "table")],
        "lambda_": [NON_NEGATIVE, one_of("auto")],
        "gamma": [fraction("left")],
        "kappa": [COUNT],
    }

    def transform(self, X: Any) -> Any:
        """Return the rows to release. They keep the order and index of X: hide both."""
        check_is_fitted(self)
        index = X.index if isinstance(X, pd.DataFrame) else None
        if index is not None and (index.has_duplicates or index.dtype.kind not in "iu"):
            warnings.warn(
                "The index of X is not a plain row number and may say who a row is from. pandas "
                "output keeps it: release only after reset_index(drop=True).",
                stacklevel=3,
            )
        release = self._release_function()
        if self._fitted_with["output"] == "features":
            return self._map(release, X)
        X, _ = self._separate(X, None)
        decoded = map_rows(release, X, self._preprocessor, np.float64)
        return tables.restore(decoded, X, self._preprocessor, self._columns)

    def certify(self, X: Any, groups: Any = None, confidence: float = 0.95) -> Certificate:
        """Bound the accuracy of every attacker who sees one released row.

        Parameters
        ----------
        X, groups : array-like
            Independent rows that were used neither in ``fit`` nor to choose parameters. The
            bound is for these groups, and tightens with more rows.
        confidence : float, default=0.95

        Returns
        -------
        invariant_learn.metrics.Certificate
        """
        X, groups = self._scored_rows(X, groups)
        if self.codebook_ is None:
            raise ValueError(
                "A certificate needs discrete codes. Fit with release='codebook', or measure "
                "noisy features with invariance_report."
            )
        codes = self._map(self._code_function(), X, np.intp)
        return certify_codes(codes, groups, confidence=confidence)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of ``transform``."""
        names = super().get_feature_names_out(input_features)
        if self._fitted_with["output"] == "features":
            return names
        return OneToOneFeatureMixin.get_feature_names_out(
            self, self._features_among(input_features)
        )

    def make_objective(self, setup: Setup) -> Objective:
        kind = Reconstruction if self.keep == "signal" else APM
        return kind(setup, gamma=self.gamma, kappa=self.kappa)

    def _make_objective(self, setup: Setup) -> Objective:
        return (
            self.make_objective(setup) if self.keep == "signal" else super()._make_objective(setup)
        )

    def _penalty_weight(self) -> float:
        return _LAMBDA[self.keep] if isinstance(self.lambda_, str) else float(self.lambda_)

    def _needs_groups(self) -> bool:
        return True

    def _bounded_features(self) -> bool:
        return self.keep == "signal"  # or the features would outgrow the training noise

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.output == "table" and self.keep != "signal":
            raise ValueError("output='table' rebuilds X, which needs keep='signal'.")

    def _read_labels(self, y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        if y is None and self.keep == "signal":
            return np.zeros(n_rows, dtype=np.int32), np.array([None])
        codes, classes = super()._read_labels(y, n_rows)
        if len(classes) < 2 and self.keep == "label":
            raise ValueError(
                "y holds only one class, so there is no label to keep. Use keep='signal'."
            )
        return codes, classes

    def _inspect(self, data: Data) -> None:
        wanted = self.output == "table"
        self._columns = tables.describe(data.X, self._preprocessor) if wanted else {}

    def _finish(self, job: Job) -> None:
        super()._finish(job)
        rows = job.schedule.rows
        features, index = self._sample_features(rows, _CODEBOOK_ROWS)
        if rows.weight is not None:  # k-means and the choice of size then need no weights
            weight = rows.weight.cpu().numpy()[index].astype(np.float64)
            count = max(len(index), 100)
            drawn = np.searchsorted(
                weight.cumsum(), (np.arange(count) + 0.5) * weight.sum() / count
            )
            features, index = features[drawn], index[drawn]
        variance = features.var(0).sum() / max(1, features.any(0).sum())  # of the live features
        noise = _NOISE[self.keep] if isinstance(self.noise, str) else self.noise
        self._noise_scale = float(noise * np.sqrt(variance))
        self.codebook_: np.ndarray | None = None
        if self.release == "codebook":
            predicted = self._label_function()(features)
            if isinstance(self.n_codes, str):
                groups = rows.groups.cpu().numpy()[index]
                book = codebook.learn_sized(features, predicted, groups, self._seed)
            else:
                book = codebook.learn(features, predicted, self.n_codes, self._seed)
            self.codebook_, self._code_labels = book.vectors, book.labels
            if len(book.vectors) == 1:
                warnings.warn(
                    "The codebook has one code, so every row is released as the same vector. "
                    "Raise lambda_, so that more codes do not name the group, or set n_codes.",
                    stacklevel=2,
                )

    def _code_function(self) -> Callable[[np.ndarray], np.ndarray]:
        assert self.codebook_ is not None
        book = codebook.Codebook(self.codebook_, self._code_labels)
        encode, label = feature_function(self.net_.module_), self._label_function()
        return lambda rows: book.encode(features := encode(rows), label(features))

    def _release_function(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function from scaled rows to released ones, decoded if that was asked for."""
        objective, shape = self.net_.module_.objective, self._preprocessor.shape

        def decode(features: np.ndarray) -> np.ndarray:
            if self._fitted_with["output"] == "features":
                return features
            assert isinstance(objective, Reconstruction)
            return objective.rebuild(features).reshape(-1, *shape)

        if self.codebook_ is not None:
            # Decoded once, so that rows with one code are equal to the last bit.
            code, released = self._code_function(), decode(self.codebook_)
            return lambda rows: released[code(rows)]
        encode = feature_function(self.net_.module_)
        return lambda rows: decode(
            (z := encode(rows)) + self._noise_scale * _secret_normal(z.shape)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.keep == "label"
        tags.non_deterministic = self.release == "noise"
        return tags
