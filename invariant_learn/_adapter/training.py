"""The checked training rows, and the models that are fitted on all or some of their groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from .._base import wrapping
from .._base.sklearn_api import take_rows
from .._base.warnings import quiet
from .._data import targets
from .._data.preprocessing import Preprocessor
from .._data.tables import Table, take
from .episodes import HeldOut
from .points import MAX_SAMPLE
from .population import Population
from .view import View, features

MAX_CLASSES = 256
MAX_COLUMNS = 50_000
# What is enough to learn a population from, and the groups to rehearse on in each fold.
_ROWS, _VALUES, _GROUPS = 30_000, 2**24, 100


@dataclass(frozen=True)
class Training:
    """An unfitted estimator and its input. ``y`` and ``groups`` index ``classes`` and ``names``."""

    estimator: Any
    X: Table
    y: np.ndarray
    classes: np.ndarray
    groups: np.ndarray
    names: np.ndarray
    weight: np.ndarray | None

    @classmethod
    def read(cls, estimator: Any, X: Table, y: Any, groups: Any, sample_weight: Any) -> "Training":
        """Check the input, and leave out rows of weight zero. No groups gives no ``names``."""
        if y is None:
            raise ValueError("GroupAdapter requires y to be passed, but the target y is None.")
        n_rows = X.shape[0]
        codes, classes = targets.encode_labels(y, n_rows)
        nobody = np.zeros(n_rows, dtype=int), np.empty(0)
        who, names = nobody if groups is None else targets.encode_groups(groups, n_rows)
        weight = targets.check_weights(sample_weight, n_rows)
        if weight is not None and not wrapping.takes_weights(estimator):
            raise ValueError(f"{type(estimator).__name__} takes no sample_weight. Leave it out.")
        self = cls(estimator, X, codes, classes, who, names, weight)
        if weight is not None and not weight.all():
            self = self.part(np.flatnonzero(weight))
        if len(self.classes) < 2:
            raise ValueError("y holds only one class. A classifier needs rows of at least two.")
        if len(self.classes) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(self.classes):,} classes, and GroupAdapter takes {MAX_CLASSES}. "
                "Merge the rare ones."
            )
        return self

    def part(self, rows: np.ndarray) -> "Training":
        """Return some of the rows, with only the classes and groups that occur in them."""
        classes, y = np.unique(self.y[rows], return_inverse=True)
        seen, groups = np.unique(self.groups[rows], return_inverse=True)
        names = self.names[seen] if len(self.names) else self.names
        weight = None if self.weight is None else self.weight[rows]
        X = take_rows(self.X, rows)
        return Training(self.estimator, X, y, self.classes[classes], groups, names, weight)

    def fit(self) -> Any:
        """Return the estimator, fitted on these rows."""
        passed = len(self.names) and not wrapping.group_columns(self.estimator)
        groups = self.names[self.groups] if passed else None
        model, metadata = clone(self.estimator), {"groups": groups, "sample_weight": self.weight}
        wrapping.fit(model, self.X, self.classes[self.y], metadata)
        return model

    def view(self, estimator: Any, rng: np.random.Generator) -> View:
        """Return the view through the estimator that `fit` gave."""
        width = features(estimator, take_rows(self.X, [0])).shape[1]
        if width > MAX_COLUMNS:
            raise ValueError(
                f"The classifier gets {width:,} columns, and GroupAdapter takes {MAX_COLUMNS:,}. "
                "Put a step that reduces them, such as TruncatedSVD, in a pipeline before it."
            )
        sample = self.part(self._spread(int(np.clip(_VALUES // width, 1000, _ROWS)), rng))
        table = features(estimator, sample.X)
        preprocessor = Preprocessor.fit(table)
        scaled = preprocessor.transform(take(table, slice(None)))
        population = Population.fit(scaled, sample.y, sample.groups)
        return View(estimator, self.classes, preprocessor, population)

    def _spread(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return about ``size`` rows, taking 20 from each class of each group in turn."""
        rows = rng.permutation(len(self.y))
        y, groups = self.y[rows], rng.permutation(len(self.names))[self.groups[rows]]
        turn = pd.Series(y).groupby([groups, y]).cumcount().to_numpy() // 20
        one_of_each_class = np.unique(y, return_index=True)[1]
        return rows[np.union1d(np.lexsort((groups, turn))[:size], one_of_each_class)]

    def held_out(self, n_folds: int, rng: np.random.Generator) -> list[HeldOut]:
        """Return groups as models fitted on other groups see them; none if there are too few."""
        # Dealt out by size, each fold gets its share of the groups and of the large ones.
        sizes = np.bincount(self.groups)
        folds = np.argsort(np.lexsort((rng.random(len(sizes)), -sizes)))[self.groups] % n_folds
        found: list[HeldOut] = []
        for fold in np.unique(folds) if len(sizes) > 2 else ():
            others = self.part(np.flatnonzero(folds != fold))
            if len(others.classes) < 2 or len(others.names) < 2:
                continue
            labels = targets.positions_in(others.classes, self.classes)[self.y]
            rows = rng.permutation(np.flatnonzero((folds == fold) & (labels >= 0)))
            members = pd.Series(rows).groupby(self.groups[rows]).indices.values()
            chosen = [rows[own[: 2 * MAX_SAMPLE]] for own in members if len(own) > 1]
            # The fit on all rows gives the warnings that concern the user's data.
            with quiet():
                view = others.view(others.fit(), rng)
                for own in (chosen[i] for i in rng.permutation(len(chosen))[:_GROUPS]):
                    seen = replace(view.read(take_rows(self.X, own)), labels=labels[own])
                    found.append(HeldOut(view.population, seen, fold))
        # One fold alone could not both choose weights and judge them.
        return found if len({group.fold for group in found}) > 1 else []
