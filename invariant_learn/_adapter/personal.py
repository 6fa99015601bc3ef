"""The frozen predictor for one person."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from .._base.saving import Saved
from .._base.warnings import warn_data, warn_result
from .._data import targets
from .._data.tables import as_array, to_pandas
from .evidence import Support
from .export import ClassifierExport
from .points import UNLABELLED, Points
from .weighting import Weighting


class PersonalClassifier(ClassifierExport, Saved):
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

    _saved: ClassVar = {"classes_": Any, "_adapter": Any, "_sample": Points, "_person": Any}
    _optional: ClassVar = ("_person",)
    _person: tuple[Any, ...] | None = None  # the value of the group column, once X has had it

    def __init__(self, adapter: Any) -> None:
        self.classes_ = adapter.classes_
        self._adapter = adapter
        self._sample: Points | None = None
        self._predictor: Callable[[Points], np.ndarray] | None = None

    def update(self, X: Any, y: Any = None) -> Self:
        """Take in more of this person's rows, with labels as for ``GroupAdapter.adapt``.

        The result is that of one call of ``adapt`` on all rows so far. A row that comes again
        counts once, with the last label that it was given: so a new label corrects an earlier
        one, and a copy without a label changes nothing. Otherwise the order does not matter.
        """
        targets.warn_if_misaligned(X, y)
        rows, person = self._read(X)
        if person and self._person not in (None, person):
            raise ValueError(f"{self._stranger(person)} Call adapt for each person.")
        if y is not None:
            rows = replace(rows, labels=_label_codes(y, self.classes_, len(rows)))
        self._sample = (rows if self._sample is None else self._sample + rows).aligned().sample()
        self._predictor, self._person = None, person or self._person
        if not self._rule().trusted.any():
            warn_result(
                "This predictor gives the inner model's answers: on held-out training groups, "
                "adapting to such rows did not help with later ones (see validation_). Fit on "
                "more groups, or hand GroupAdapter.predict the rows in batches."
            )
        return self

    def _rule(self) -> Weighting:
        assert self._sample is not None
        labelled = (self._sample.labels != UNLABELLED).any()
        return self._adapter._labelled if labelled else self._adapter._later

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probabilities, in the order of ``classes_``."""
        rows, person = self._read(X)
        if person and self._person not in (None, person):
            warn_data(f"{self._stranger(person)} They are read as if they were that person's.")
        if self._predictor is None:
            assert self._sample is not None
            sample = Support(self._adapter._population, self._sample)
            self._predictor = self._rule().predictor(sample)
        return self._predictor(rows)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each row."""
        return self.classes_[self.predict_proba(X).argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of ``predict``."""
        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))

    def _read(self, X: Any) -> tuple[Points, tuple[Any, ...] | None]:
        """Return the rows, and whose they are if X says so."""
        X, inputs = self._adapter._read(to_pandas(X), complete=False)
        found = [] if inputs.groups is None else inputs.groups.dropna().drop_duplicates().to_numpy()
        if len(found) > 1:
            raise ValueError(
                f"X holds rows of {len(found):,} groups, and a personal predictor is for one. "
                "Call adapt once for each, or GroupAdapter.predict on them all."
            )
        return self._adapter._view().read(X), tuple(found[0].tolist()) if len(found) else None

    def _stranger(self, person: tuple[Any, ...]) -> str:
        return f"These rows are of {list(person)}, and this predictor is for another person."

    def __sklearn_tags__(self) -> Tags:
        return self._adapter.__sklearn_tags__()

    def _derived(self) -> dict[str, Any]:
        return {"_predictor": None}  # made again from the sample

    def __repr__(self) -> str:
        labels = np.empty(0) if self._sample is None else self._sample.labels
        return (
            f"<PersonalClassifier of {len(labels)} rows, {(labels != UNLABELLED).sum()} labelled>"
        )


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
