"""The anonymizer's scikit-learn contract."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.sklearn_api import COUNT, NON_NEGATIVE, POSITIVE, fraction, one_of
from .._data.inputs import warn_if_index_tells
from .._data.targets import warn_if_misaligned
from .._network.base import NetworkEstimator
from .._network.data import Classification, Targets
from .._network.fit import StagedFit, checked, prepare, read_data
from .._network.network import FittedNetwork, Method
from .._network.parameters import documented
from .._training.rows import Rows
from .._warnings import warn_privacy, warn_result
from ..objectives import Objective, Setup
from ..objectives._apm import APM, Reconstruction
from . import codebook
from .certificate import Certificate, certify_codes
from .codebook import Codebook, Noise
from .tables import Layout

_CODEBOOK_ROWS = 20_000
_LAMBDA = {"label": 3.0, "signal": 1.0}
_NOISE = {"label": 0.3, "signal": 1.0}
_NO_LABEL = Classification(np.array([None]))


@documented
@dataclass(eq=False, repr=False)
class Anonymizer(NetworkEstimator):
    """Release rows that keep the label, or the signal, and little of the group.

    Continuous features leak however they are trained. So after training an APM encoder,
    this limits what each row can carry. Check the result with ``certify`` and
    ``invariance_report``, and read the threat model in docs/anonymize.md: several rows
    known to come from one person leak more than one. To publish a table, use
    `SurrogateAnonymizer`.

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
        needs ``keep="signal"``, and warns, since such a table is not fit to publish.
    lambda_ : float or "auto", default="auto"
        Weight of APM's penalty: 3 for "label" and 1 for "signal". 0 trains with none.
    gamma : float, default=0.7
        How much of a centroid survives each step.
    <kappa>
    <common>

    Attributes
    ----------
    codebook_ : ndarray of shape (n_codes, n_components), or None with noise
    <classes>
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

    _release: ClassVar[Codebook | Noise]
    _layout: ClassVar[Layout | None]
    _saved: ClassVar = NetworkEstimator._saved | {"_release": Codebook | Noise, "_layout": Layout}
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
        warn_if_index_tells(X)
        network, layout = self._network, self._layout
        objective: Any = network.net.module_.objective
        decode = np.asarray if layout is None else objective.rebuild
        features = network.feature_function()
        release = self._release.function(network.head_function(), decode)
        if layout is None:
            return network.map(lambda rows: release(features(rows)), X)
        scaled = network.map(lambda rows: release(features(rows)), X, np.float64)
        return layout.restore(scaled, network.schema.columns.read(X)[0], network.preprocessor)

    def certify(
        self, X: Any, groups: Any = None, confidence: float = 0.95, *, y: Any = None
    ) -> Certificate:
        """Bound the accuracy of every attacker who sees one released row.

        Parameters
        ----------
        X, groups : array-like
            Independent rows that were used neither in ``fit`` nor to choose parameters. The
            bound is for these groups, and tightens with more rows.
        confidence : float, default=0.95
        y : array-like, optional
            The labels, to show beside the bound what they alone give away.

        Returns
        -------
        invariant_learn.metrics.Certificate
        """
        warn_if_misaligned(X, y)
        X, groups = self._scored_rows(X, groups)
        features = self._network.feature_function()
        code = self._release.code_function(self._network.head_function())
        codes = self._network.map(lambda rows: code(features(rows)), X, np.intp)
        return certify_codes(codes, groups, confidence=confidence, y=y)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of ``transform``."""
        names = super().get_feature_names_out(input_features)
        if self._layout is None:
            return names
        columns = self._network.schema.columns.without_groups(input_features)
        return OneToOneFeatureMixin.get_feature_names_out(self, columns)

    @property
    def codebook_(self) -> np.ndarray | None:
        return getattr(self._release, "vectors", None)

    def make_objective(self, setup: Setup) -> Objective:
        kind = Reconstruction if self.keep == "signal" else APM
        return kind(setup, gamma=self.gamma, kappa=self.kappa)

    def _stage(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> StagedFit:
        signal = self.keep == "signal"
        read, y = (_no_labels, ()) if y is None and signal else (Classification.read, y)
        data, earlier = read_data(self, (X, y, groups, sample_weight), read)
        if self.output == "table" and not signal:
            raise ValueError("output='table' rebuilds X, which needs keep='signal'.")
        if data.schema.task.n_outputs < 2 and not signal:
            raise ValueError(
                "y holds only one class, so there is no label to keep. Use keep='signal'."
            )
        data.schema.attributes.warn_if_one_decides()

        lambda_ = _LAMBDA[self.keep] if isinstance(self.lambda_, str) else float(self.lambda_)
        # The signal's features are bounded, or they would outgrow the training noise.
        method = Method(lambda_, plain=lambda_ == 0 and not signal, bounded=signal)
        network, job = prepare(self, data, method, earlier)
        layout = Layout.of(data, network.preprocessor) if self.output == "table" else None

        def finish() -> None:
            trained = checked(network, job)
            release = self._learn_release(trained, job.schedule.rows)
            if layout is not None:
                _warn_about_table(release)
            self._commit(trained, _release=release, _layout=layout)

        return StagedFit(job, finish)

    def _learn_release(self, network: FittedNetwork, rows: Rows) -> Codebook | Noise:
        features, index = network.sample_features(rows, _CODEBOOK_ROWS)
        if rows.weight is not None:  # k-means and the choice of size then need no weights
            weight = rows.weight.cpu().numpy()[index].astype(np.float64)
            count = max(len(index), 100)
            drawn = np.searchsorted(
                weight.cumsum(), (np.arange(count) + 0.5) * weight.sum() / count
            )
            features, index = features[drawn], index[drawn]
        if self.release == "noise":
            size = _NOISE[self.keep] if isinstance(self.noise, str) else self.noise
            return Noise.relative_to(features, size)
        predicted = network.head_function()(features).argmax(1)
        if isinstance(self.n_codes, str):
            groups = rows.groups.cpu().numpy()[index]
            book = codebook.learn_sized(features, predicted, groups, network.seed)
        else:
            book = codebook.learn(features, predicted, self.n_codes, network.seed)
        if len(book.vectors) == 1:
            warn_result(
                "The codebook has one code, so every row is released as the same vector. "
                "Raise lambda_, so that more codes do not name the group, or set n_codes."
            )
        return book

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.keep == "label"
        tags.non_deterministic = self.release == "noise"
        return tags


def _no_labels(y: Any, n_rows: int, weight: Any, known: Any) -> tuple[Classification, Targets]:
    if known is not None and known.classes.tolist() != [None]:
        raise ValueError(
            "The first fit had labels, so pass y, or fit afresh with warm_start=False."
        )
    return _NO_LABEL, Targets(np.zeros(n_rows, dtype=np.int32))


def _warn_about_table(release: Codebook | Noise) -> None:
    codes = f"only {len(release.vectors)} distinct rows, " if isinstance(release, Codebook) else ""
    warn_privacy(
        f"output='table' gives {codes}flattened spreads and windows, and wrong correlations, and "
        "many rows of one person can still name them. To publish a table, use "
        "SurrogateAnonymizer, after datasets.window_features if you have windows."
    )
