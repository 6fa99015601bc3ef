"""`PersonalClassifier` and `PersonalRegressor`, which `GroupAdapter.adapt` returns."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from .._base.saving import Saved
from .._data import targets
from .._data.spelling import normalize_id
from .._data.tables import as_array, to_pandas
from .._network.export import ExportGraph, ExportInput, OnnxExport
from .._network.pipeline_export import PipelineModule, pipeline_input
from .._warnings import warn_data, warn_result
from .calibration import Weighting
from .evidence import Support
from .export import PERSONAL_DATA, Adapted, Corrected, Unadapted
from .population import UNLABELLED, Points
from .process import ProcessPosterior

_OUTLIER_FACTOR = 3  # times the largest error on held-out people


class Personal(Saved, OnnxExport):
    """The base of both predictors. It keeps a sample of one person's rows, and updates it."""

    _saved: ClassVar[dict[str, Any]] = {"_adapter": Any, "_sample": Points, "_person": Any}
    _optional: ClassVar = ("_person",)
    _person: tuple[Any, ...] | None = None  # the value of the group column, once X has had it

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self._sample: Points | None = None
        self._predictor: Any = None

    def update(self, X: Any, y: Any = None) -> Self:
        """Take in more of this person's rows, with labels as for ``GroupAdapter.adapt``.

        The result is that of one call of ``adapt`` on all rows so far. A row that comes again
        counts once, with the last label that it was given: so a new label corrects an earlier
        one, and a copy without a label changes nothing. Otherwise the order does not matter.
        """
        targets.check_aligned(X, y)
        X, person = self._read(X)
        if self._is_other(person):
            raise ValueError(f"{self._other_person(person)} Call adapt for each person.")
        rows = self._points(X, y)
        self._sample = (rows if self._sample is None else self._sample + rows).aligned().sample()
        self._predictor, self._person = None, person or self._person
        if advice := self._why_unadapted():
            warn_result(f"This predictor gives the inner model's answers: {advice}")
        return self

    def _points(self, X: Any, y: Any) -> Points:
        """Return validated rows and their labels in the form that the sample stores."""
        raise NotImplementedError

    def _why_unadapted(self) -> str | None:
        """Return why the predictions are just the inner model's, or None if they are adapted."""
        raise NotImplementedError

    def _read(self, X: Any) -> tuple[Any, tuple[Any, ...] | None]:
        """Return the rows as the inner model takes them, and whose they are if X says so."""
        X, inputs = self._adapter._read(to_pandas(X), complete=False)
        people = (
            [] if inputs.groups is None else inputs.groups.dropna().drop_duplicates().to_numpy()
        )
        if len(people) > 1:
            raise ValueError(
                f"X holds rows of {len(people):,} groups, and a personal predictor is for one. "
                "Call adapt once for each, or GroupAdapter.predict on them all."
            )
        return X, tuple(people[0].tolist()) if len(people) else None

    def _rows_to_predict(self, X: Any) -> Any:
        """Return checked rows to predict, and refuse somebody else's."""
        X, person = self._read(X)
        if self._is_other(person):
            raise ValueError(f"{self._other_person(person)} Call adapt for each person.")
        return X

    def _is_other(self, person: tuple[Any, ...] | None) -> bool:
        if not person or not self._person:
            return False
        return [*map(normalize_id, person)] != [*map(normalize_id, self._person)]

    def _other_person(self, person: Any) -> str:
        return f"These rows are of {list(person)}, and this predictor is for another person."

    def __sklearn_tags__(self) -> Tags:
        return self._adapter.__sklearn_tags__()

    def _derived(self) -> dict[str, Any]:
        return {"_predictor": None}  # made again from the sample

    def __repr__(self) -> str:
        labelled = np.empty(0, dtype=bool) if self._sample is None else self._sample.labelled
        return f"<{type(self).__name__} of {len(labelled)} rows, {labelled.sum()} labelled>"


class PersonalClassifier(Personal):
    """One person's classifier, as ``GroupAdapter.adapt`` returns it.

    It predicts each row on its own, and changes only through ``update``.

    It is personal data. It holds up to 2,000 of the person's rows, as linear projections of
    their features with their probabilities and labels, and statistics made from them. That is
    enough to recognise the person, and much of what they did.

    Attributes
    ----------
    classes_ : ndarray
        The adapter's classes.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from invariant_learn import GroupAdapter
    >>> rng = np.random.default_rng(0)
    >>> y, user = rng.integers(2, size=280), np.arange(280) % 7
    >>> X = rng.normal(size=(280, 2)) + 6 * y[:, None] + 2 * user[:, None]
    >>> new = user == 6
    >>> model = GroupAdapter(GaussianNB(), random_state=0).fit(X[~new], y[~new], user[~new])
    >>> personal = model.adapt(X[new][:4], y[new][:4]).update(X[new][4:20])
    >>> personal.score(X[new][20:], y[new][20:])
    1.0
    """

    _saved: ClassVar = {"classes_": Any} | Personal._saved

    def __init__(self, adapter: Any) -> None:
        super().__init__(adapter)
        self.classes_ = adapter.classes_

    def _points(self, X: Any, y: Any) -> Points:
        rows = self._adapter._projector().read(X)
        if y is None:
            return rows
        return replace(rows, labels=_label_codes(y, self.classes_, len(rows)))

    def _why_unadapted(self) -> str | None:
        if self._weighting().trusted.any():
            return None
        return (
            "on held-out training groups, adapting to such rows did not help with later ones (see "
            "validation_). Fit on more groups, or hand GroupAdapter.predict the rows in batches."
        )

    def _weighting(self) -> Weighting:
        assert self._sample is not None
        return self._adapter._labelled if self._sample.labelled.any() else self._adapter._later

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probabilities, in the order of ``classes_``."""
        rows = self._adapter._projector().read(self._rows_to_predict(X))
        if self._predictor is None:
            assert self._sample is not None
            sample = Support(self._adapter._population, self._sample)
            self._predictor = self._weighting().predictor(sample)
        return self._predictor(rows)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each row."""
        return self.classes_[self.predict_proba(X).argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of ``predict``."""
        targets.check_aligned(X, y)
        y = targets.spelled_as(self.classes_, y)
        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))

    def _export_input(self) -> ExportInput:
        return pipeline_input(self._adapter, self._adapter._preprocessor)

    def _export_graph(self) -> ExportGraph:
        assert self._sample is not None
        pipeline = PipelineModule(self._adapter, self._adapter._preprocessor)
        inferred = self._weighting().infer(Support(self._adapter._population, self._sample))
        module = Unadapted(pipeline) if inferred is None else Adapted(pipeline, *inferred)
        metadata = {"personal_data": PERSONAL_DATA, "adapted": inferred is not None}
        return ExportGraph(module, ["probabilities"], self.predict_proba, metadata)


class PersonalRegressor(Personal):
    """One person's regressor, as ``GroupAdapter.adapt`` returns it.

    It predicts each row on its own, and changes only through ``update``. Only rows with a label
    count, and with none it gives the inner model's predictions, with an interval.

    It is personal data. It holds up to 2,000 of the person's labelled rows, as their scaled
    features and residuals, from which the labels follow.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> from invariant_learn import GroupAdapter
    >>> rng = np.random.default_rng(0)
    >>> X, user = rng.normal(size=(800, 2)), np.arange(800) % 20
    >>> y = 80 + 10 * X[:, 0] + np.linspace(-15, 15, 20)[user] + rng.normal(size=800)
    >>> new = user == 2
    >>> model = GroupAdapter(Ridge(), random_state=0).fit(X[~new], y[~new], user[~new])
    >>> personal = model.adapt(X[new][:5], y[new][:5])
    >>> personal.score(X[new][5:], y[new][5:]) > 0.9 > model.score(X[new][5:], y[new][5:])
    True
    >>> personal.predict_interval(X[new][5:], confidence=0.9).shape
    (35, 2)
    """

    def _points(self, X: Any, y: Any) -> Points:
        residuals = self._adapter._residuals
        points, predicted = residuals.space.read(self._adapter._inner, X)
        y = np.nan if y is None else targets.one_target(y, len(points), complete=False)
        rows = Points(points, np.empty((len(points), 0)), y - predicted)
        rows, largest = rows[rows.labelled], residuals.widths.unadapted.quantiles[-1]
        if (outlying := np.abs(rows.labels) > _OUTLIER_FACTOR * largest).any():
            warn_data(
                f"{outlying.sum():,} labels are up to {np.abs(rows.labels).max():.3g} away from "
                f"the inner model's predictions, and in fit none was over {largest:.3g}. They are "
                "used. Check their units, and mark a row that has no label with NaN."
            )
        return rows

    def _why_unadapted(self) -> str | None:
        if self._adapter._residuals.process is not None or not self._sample:
            return None
        return (
            "on held-out training groups, labels did not help with later rows (see validation_). "
            "Either the groups are alike, or fit needs more of them."
        )

    def _posterior(self) -> ProcessPosterior | None:
        if self._predictor is None:
            assert self._sample is not None
            sample = self._sample.points, self._sample.labels
            self._predictor = self._adapter._residuals.given(*sample)
        return self._predictor

    def predict(self, X: Any) -> np.ndarray:
        """Return the inner model's predictions, corrected by the labelled rows that are like X."""
        X, adapter = self._rows_to_predict(X), self._adapter
        return adapter._residuals.predict(adapter._inner, X, self._posterior())[0]

    def predict_interval(self, X: Any, confidence: float = 0.9) -> np.ndarray:
        """Return the lower and upper limit of each row's target, of shape (n_samples, 2).

        They hold with this ``confidence`` on average over new people like those in ``fit``, and
        not for each person. A further label never widens them.
        """
        X, adapter = self._rows_to_predict(X), self._adapter
        return adapter._residuals.interval(adapter._inner, X, self._posterior(), confidence)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R2 of ``predict``."""
        targets.check_aligned(X, y)
        predicted = self.predict(X)
        y = targets.one_target(y, len(predicted))
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    def _export_input(self) -> ExportInput:
        return pipeline_input(self._adapter, self._adapter._residuals.space.preprocessor)

    def _export_graph(self) -> ExportGraph:
        residuals, posterior = self._adapter._residuals, self._posterior()
        pipeline = PipelineModule(self._adapter, residuals.space.preprocessor)
        module = Corrected(pipeline, residuals, posterior)
        metadata = {"personal_data": PERSONAL_DATA, "adapted": posterior is not None}
        return ExportGraph(module, ["prediction"], self.predict, metadata)


def _label_codes(y: Any, classes: np.ndarray, n_rows: int) -> np.ndarray:
    """Return each label's position among the classes, or ``UNLABELLED``."""
    values = np.array(as_array(y), dtype=object)
    if values.shape not in {(n_rows,), (n_rows, 1)}:
        raise ValueError(
            f"X has {n_rows:,} rows and y has the shape {values.shape}. Pass one label for each "
            "row, and None for a row that has none."
        )
    values = values.ravel()
    values[pd.isna(values)] = None
    codes = targets.positions_in(classes, values)
    unknown = [v for v in pd.unique(values[codes < 0]) if v is not None and v != UNLABELLED]
    if unknown:
        raise ValueError(
            f"y holds {unknown[:5]}, which fit did not see; it saw {classes[:20].tolist()}. "
            "Mark a row that has no label with None."
        )
    return codes
