"""`Anonymizer`: train an invariant encoder, then limit what each released row can carry.

The training is that of every network estimator. Afterwards a codebook or a scale of noise is
learned from the training features (codebook.py), and ``transform`` applies it to each row.
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.sklearn_api import COUNT, NON_NEGATIVE, POSITIVE, fraction, one_of
from .._data.targets import check_aligned
from .._network.base import NetworkEstimator
from .._network.data import Classification, Targets
from .._network.fit import check_penalty_can_act, checked, prepare, read_data
from .._network.network import FittedNetwork, Method
from .._training.rows import Rows
from .._training.stack import Job
from .._warnings import warn_result
from ..objectives import Objective, Setup
from ..objectives._apm import APM, Reconstruction
from . import codebook
from .certificate import Certificate, certify_codes
from .codebook import Codebook, Noise
from .tables import Layout

_CODEBOOK_ROWS = 20_000  # k-means runs on at most so many training rows
_MIN_RESAMPLED_ROWS = 100
# What "auto" stands for, by the value of ``keep``.
_LAMBDA = {"label": 3.0, "signal": 1.0}
_NOISE = {"label": 0.3, "signal": 1.0}
_NO_LABEL = Classification(np.array([None]))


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
    lambda_ : float or "auto", default="auto"
        Weight of APM's penalty: 3 for "label" and 1 for "signal". 0 trains with none.
    gamma : float, default=0.7
        Decay of APM's moving centroids: the share of a centroid that survives each step.
    kappa : int, default=1
        Steps of the discriminator, on the current batch, for each step of the encoder.
    backbone, hidden_layer_sizes, n_components
        The encoder, as for `APMClassifier`.
    max_epochs, batch_size, learning_rate, optimizer, weight_averaging
        How it is trained, as for `APMClassifier`.
    preprocess, group_column
        How X and the groups are read, as for `APMClassifier`.
    validation_fraction, callbacks, warm_start, device, cuda_graph, random_state, verbose
        As for `APMClassifier`.

    Attributes
    ----------
    codebook_ : ndarray of shape (n_codes, n_components), or None with noise
        The vectors that ``transform`` chooses among.
    table_ : DataFrame, ndarray or None
        For a model that was saved with a codebook and ``output="table"``: the row, in the
        columns of X, that each code of ``codebook_`` stands for. Otherwise None.
    classes_, groups_ : ndarray
        The sorted labels and groups seen in fit.
    bin_edges_, history_, net_, n_features_in_, feature_names_in_
        As for `APMClassifier`.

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
    lambda_: float | str = "auto"
    gamma: float = 0.7
    kappa: int = 1

    _release: ClassVar[Codebook | Noise]
    _layout: ClassVar[Layout | None]  # only of a model that was saved with output="table"
    _saved: ClassVar = NetworkEstimator._saved | {"_release": Codebook | Noise, "_layout": Layout}
    _parameter_constraints: ClassVar = NetworkEstimator._parameter_constraints | {
        "keep": [one_of("label", "signal")],
        "release": [one_of("codebook", "noise")],
        "n_codes": [COUNT, one_of("auto")],
        "noise": [POSITIVE, one_of("auto")],
        "lambda_": [NON_NEGATIVE, one_of("auto")],
        "gamma": [fraction("left")],
        "kappa": [COUNT],
    }

    def transform(self, X: Any) -> Any:
        """Return the rows to release. They keep the order of X, which can tell: shuffle them."""
        check_is_fitted(self)
        return self._without_ids(self._map_features(self._release.release, X), X)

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
        check_is_fitted(self)
        if isinstance(self._release, Noise):
            raise ValueError(
                "A certificate needs discrete codes. Fit with release='codebook', or measure "
                "noisy features with invariance_report."
            )
        check_aligned(X, y)
        X, groups = self._scored_rows(X, groups)
        codes = self._map_features(self._release.encode, X, np.intp)
        return certify_codes(codes, groups, confidence=confidence, y=y)

    @property
    def codebook_(self) -> np.ndarray | None:
        return getattr(self._release, "vectors", None)

    def make_objective(self, setup: Setup) -> Objective:
        """Return APM, with a loss for rebuilding X if the signal is to be kept."""
        objective_class = Reconstruction if self.keep == "signal" else APM
        return objective_class(setup, gamma=self.gamma, kappa=self.kappa)

    def _map_features(
        self, function: Callable[[np.ndarray, np.ndarray], np.ndarray], X: Any, dtype: Any = None
    ) -> np.ndarray:
        """Apply a function of features and predicted labels to the rows of X, in chunks."""
        encoder, head = self._network.feature_function(), self._network.head_function()

        def of_rows(rows: np.ndarray) -> np.ndarray:
            features = encoder(rows)
            return function(features, head(features).argmax(1))

        return self._network.map(of_rows, X, dtype)

    def _fit_steps(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, memo: Any = None
    ) -> Iterator[Job]:
        signal = self.keep == "signal"
        read, y = (_no_labels, ()) if y is None and signal else (Classification.read, y)
        data, earlier = read_data(self, (X, y, groups, sample_weight), read)
        if data.schema.task.n_outputs < 2 and not signal:
            raise ValueError(
                "y holds only one class, so there is no label to keep. Use keep='signal'."
            )
        data.schema.attributes.warn_if_one_decides()

        lambda_ = _LAMBDA[self.keep] if isinstance(self.lambda_, str) else float(self.lambda_)
        # The signal's features are bounded, or they would outgrow the training noise.
        method = Method(lambda_, plain=lambda_ == 0 and not signal, bounded=signal)
        if lambda_:
            check_penalty_can_act(data, method, "Pass labels that groups share, or no y.")
        network, job = prepare(self, data, method, earlier)

        yield job
        trained = checked(network, job)
        release = self._learn_release(trained, job.schedule.rows)
        self._commit(trained, _release=release, _layout=None, table_=None)

    def _learn_release(self, network: FittedNetwork, rows: Rows) -> Codebook | Noise:
        """Learn the codebook, or the scale of the noise, from the training rows' features."""
        features, index = network.sample_features(rows, _CODEBOOK_ROWS)
        if rows.weight is not None:
            # Systematic resampling, after which k-means and the choice of size need no weights.
            weight = rows.weight.cpu().numpy()[index].astype(np.float64)
            count = max(len(index), _MIN_RESAMPLED_ROWS)
            drawn = np.searchsorted(
                weight.cumsum(), (np.arange(count) + 0.5) * weight.sum() / count
            )
            features, index = features[drawn], index[drawn]
        if self.release == "noise":
            ratio = _NOISE[self.keep] if isinstance(self.noise, str) else self.noise
            return Noise.relative_to(features, ratio)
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

    def _derived(self) -> dict[str, Any]:
        table = None
        if self._layout is not None and isinstance(self._release, Codebook):
            table = self._layout.decode(self._release.vectors, self._network)
        return super()._derived() | {"table_": table}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Formats 1 to 3 have a parameter that this class does not.
        self.__dict__.pop("output", None)
        if self.__sklearn_is_fitted__():
            self._network.settings.extras.pop("output", None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.keep == "label"
        tags.non_deterministic = self.release == "noise"
        return tags


def continuous_features(anonymizer: Anonymizer, X: Any) -> np.ndarray:
    """Return the encoder's features of X, before any code or noise. They are not for release."""
    return NetworkEstimator.transform(anonymizer, X)


def _no_labels(y: Any, n_rows: int, weight: Any, known: Any) -> tuple[Classification, Targets]:
    """Stand in for `Classification.read` without y: every row gets the same label."""
    if known is not None and known.classes.tolist() != [None]:
        raise ValueError(
            "The first fit had labels, so pass y, or fit afresh with warm_start=False."
        )
    return _NO_LABEL, Targets(np.zeros(n_rows, dtype=np.int32))
