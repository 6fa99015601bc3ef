"""The cohort synthesizer's scikit-learn contract."""

from dataclasses import KW_ONLY, dataclass, fields
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..._base.fitted import commit
from ..._base.saving import Saved
from ..._base.sklearn_api import COUNT, GROUP_COLUMN, POSITIVE, RANDOM_STATE, validate
from ..._base.warnings import quiet
from ..._data.columns import Columns
from ..._data.randomness import Draws, draw_seed
from ..._data.tables import unused
from ..._training.devices import choose_device
from ..audit.analysis import Analysis, check_analysis
from ..audit.result import signed
from ..audit.shape import warn_if_few_people
from ..release import Release
from . import publishing, reading
from .model import CohortModel
from .settings import Settings


@dataclass(eq=False, repr=False)
class CohortSynthesizer(Saved, BaseEstimator):
    """Invent people who are like those of a study, each with a course over time.

    An invented person has constant columns, a level and spread of their own, gaps and drop-out,
    and stands for no real one. The fitted model is as private as the table: publish with
    ``release``, and read its audit. See docs/anonymize.md.

    Parameters
    ----------
    time_column : str or int, optional
        The column of numbers or dates that puts a person's rows in order. Without it, rows have
        no order.
    person_columns : list, optional
        The columns that are constant for a person. By default they are found.
    rules, identifiers, min_people
        As for `SurrogateAnonymizer`.
    epsilon : float, optional
        The budget of differential privacy.
    group_column : str, int or list, optional
        Take the people from these columns of a DataFrame, in place of ``groups``. Each
        combination counts as a person, so name no visit or session.
    random_state : int or numpy random generator, optional
        Seeds ``fit`` alone. ``sample`` takes a seed of its own.
    verbose : int, default=0
        Show progress bars.
    device : str or torch.device, default="auto"
        Where the network is trained. "auto" uses CUDA when it is there.

    Attributes
    ----------
    n_people_ : int
        How many real people are behind the model.
    n_features_in_, feature_names_in_
        The columns seen in fit, without the groups.

    Examples
    --------
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch(as_frame=True)
    >>> model = CohortSynthesizer().fit(watch.data.iloc[:, :2], groups=watch.groups)
    >>> model.sample(25)["person"].nunique()
    25
    """

    time_column: Any = None
    _: KW_ONLY
    person_columns: Any = None
    rules: Any = "auto"
    identifiers: Any = "auto"
    min_people: int = 3
    epsilon: float | None = None
    group_column: Any = None
    random_state: Any = None
    verbose: int = 0
    device: str | torch.device = "auto"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "time_column": [str, Integral, None],
        "person_columns": GROUP_COLUMN,
        "rules": "no_validation",
        "identifiers": "no_validation",
        "min_people": [COUNT],
        "epsilon": [POSITIVE, None],
        "group_column": GROUP_COLUMN,
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
        "device": [str, torch.device],
    }
    _saved: ClassVar = {
        **dict.fromkeys(["_names", "_fitted_with"], Any),
        "_columns": Columns,
        "_model": CohortModel,
    }
    __metadata_request__fit: ClassVar = {"groups": True}

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn what the people are like. If this raises, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
            Numbers, text, booleans and dates, with or without missing values.
        y : array-like of shape (n_samples,), optional
            A label or outcome that is not in X yet. It becomes the last column.
        groups : array-like of shape (n_samples,)
            The person of each row. If it is a column of X, that column is left out.

        Returns
        -------
        self
        """
        validate(self)
        columns = reading.learn_columns(X, groups, self.group_column, type(self).__name__)
        table, people, groups = reading.read(X, y, groups, columns)
        settings = self._settings(table, columns.names is not None)
        if self.epsilon is not None:
            raise NotImplementedError("epsilon is not available yet.")
        model = CohortModel.learn(table, people, groups, settings)
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        given |= {"time_column": settings.time_column, "person_columns": settings.person_columns}
        commit(
            self,
            _columns=columns,
            _names=table.columns.tolist(),
            _model=model,
            _fitted_with=given | {"random_state": settings.seed},
            **columns.attributes(),
            **model.attributes(),
        )
        return self

    def sample(self, n_people: int, random_state: Any = None) -> pd.DataFrame:
        """Return the rows of invented people, in order of person and time.

        Parameters
        ----------
        n_people : int
            More people than the study had add no evidence, but a test will count them as if so.
        random_state : int or numpy random generator, optional
            Gives the same table again. Keep it secret, as it helps to work back to the model. By
            default the draws come from the operating system's secure generator.

        Returns
        -------
        DataFrame
            A column "person" that numbers them from 0, then X's columns in their own types.
        """
        check_is_fitted(self)
        if not isinstance(n_people, Integral) or isinstance(n_people, bool) or int(n_people) < 1:
            raise ValueError(f"n_people must be a positive integer, not {n_people!r}.")
        table, people = self._model.sample(int(n_people), Draws(random_state), bool(self.verbose))
        table.columns = self._names
        table.insert(0, unused(reading.PERSON, self._names), people)
        return table

    def release(
        self, X: Any, y: Any = None, groups: Any = None, *, analysis: Analysis | None = None
    ) -> Release:
        """Return as many invented people as the study has, and their audit.

        Parameters
        ----------
        X, y, groups
            As they were given to ``fit``. Only the audit reads them.
        analysis : callable, optional
            Your own analysis, for the audit to run on both tables. See `metrics.audit_release`.

        Returns
        -------
        Release
        """
        check_is_fitted(self)
        check_analysis(analysis)
        real, people, ids = reading.read(X, y, groups, self._columns)
        if real.shape[1] != len(self._names):
            raise ValueError("Pass y to both fit and release, or to neither.")
        table, settings = self.sample(self._model.n_people), self._fitted_with
        person, time = table.columns[0], settings["time_column"]
        if settings["epsilon"] is None:
            # Between people and within them, which is as many statistics as two labels have.
            warn_if_few_people(
                self._model.n_people, real.shape[1], 1 + (len(real) > people.max() + 1)
            )
        options = {"min_people": settings["min_people"], "analysis": analysis}
        audit = partial(publishing.audit, real, ids, person, time_column=time, **options)
        remake = partial(_remake, clone(self), settings, real, people)
        constants = getattr(self, "person_columns_", settings["person_columns"])
        return Release(
            table,
            lambda: signed(audit(table, remake=remake), table, (), settings),
            description=publishing.description(self._model.n_people, person, time, constants),
            audit_edited=audit,
        )

    def _settings(self, table: pd.DataFrame, has_names: bool) -> Settings:
        time = reading.named(self.time_column, "time_column", table, has_names)
        constant = reading.named(self.person_columns, "person_columns", table, has_names)
        if set(time) & set(constant):
            raise ValueError(f"time_column={time[0]!r} cannot be one of person_columns too.")
        return Settings(
            time[0] if time else None,
            None if self.person_columns is None else constant,
            self.rules,
            self.identifiers,
            self.min_people,
            draw_seed(self.random_state),
            choose_device(self.device),
            bool(self.verbose),
        )

    def _derived(self) -> dict[str, Any]:
        return super()._derived() | self._model.attributes()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.non_deterministic = True
        return tags


def _remake(
    template: CohortSynthesizer,
    settings: dict[str, Any],
    real: pd.DataFrame,
    people: np.ndarray,
    rows: np.ndarray,
) -> tuple[pd.DataFrame, None, pd.Series]:
    """Invent as many people as some of the rows have, from those alone, for the audit."""
    model = clone(template)
    vars(model).update(settings, group_column=None, verbose=0, device="cpu")
    with quiet():  # the user has had them
        model.fit(real.iloc[rows], groups=people[rows])
    table = model.sample(len(np.unique(people[rows])))
    return table.iloc[:, 1:], None, table.iloc[:, 0]
