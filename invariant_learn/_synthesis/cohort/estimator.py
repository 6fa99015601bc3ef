"""`CohortSynthesizer`: its parameters, and the way from a table to invented people."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from ..._audit.analysis import Analysis, check_analysis
from ..._audit.membership import warn_if_few_people
from ..._base.sklearn_api import (
    COUNT,
    GROUP_COLUMN,
    POSITIVE,
    RANDOM_STATE,
    commit,
    fraction,
    validate,
)
from ..._data.inputs import Columns
from ..._data.sampling import Draws, draw_seed
from ..._data.tables import column_names, unused
from ..._training.devices import choose_device
from ..._warnings import warn_privacy
from ..base import (
    IDENTIFIERS,
    RULES,
    Synthesizer,
    check_groups_are_people,
    learn_columns,
)
from ..deposit import Description
from ..private.budget import Budget, correlation_error, distribution_error, people_needed
from ..private.domain import declare
from ..private.measurements import declared_columns, read_privately
from ..private.model import PrivateModel
from ..release import Release
from .inputs import PERSON, Settings, check_size, named, read, within_domain
from .model import CohortModel
from .timeline import forgotten_time

_LACKS = (
    "New evidence. Its results are at best the real study's, however many people it has.",
    "Extreme values, rare categories, small subgroups, and any statement about a real person.",
    "Ruling out an effect: a weak or intricate one may have been lost.",
    "A model's accuracy on real people. Train on this table, and test on real ones.",
)
_METHOD = (
    "CohortSynthesizer invented these people from a model of a real study. None of them stands "
    "for a real person."
)
_DISTRIBUTIONS = "Distributions of the columns, and their relations between people and within one."
_NO_CURVES = "Curved courses of more than twelve visits, and effects of weekdays and hours."
_NO_ORDER = "Anything about time: a person's rows have no order."


def column_remarks(person: Any, time: Any, constants: Any) -> dict[Any, str]:
    remarks = dict.fromkeys(constants, "constant for a person") | {person: "the invented person"}
    return remarks if time is None else remarks | {time: "the time, in order for each person"}


def describe(n_people: int, timed: bool, columns: dict[Any, str]) -> Description:
    supports = [
        _DISTRIBUTIONS,
        "Mixed models, and tests between people with the person as the unit.",
    ]
    supports += [
        "The course over time, in each group, and how a row follows the one before."
    ] * timed
    lacks = _LACKS + (_NO_ORDER,) * (not timed)
    return Description(_METHOD, True, n_people, tuple(supports), lacks, columns)


def describe_private(
    n_people: int,
    timed: bool,
    columns: dict[Any, str],
    guarantee: str,
    is_noise: bool,
    rows_each: float,
) -> Description:
    """All that is passed here must come from the private model, or have been declared."""
    method = (
        f"{_METHOD} Noise was added to all that the model learned, the number of people included. "
        "Real values outside the declared ranges and lists were clipped or left out."
    )
    supports = [_DISTRIBUTIONS]
    supports += [
        "A straight trend, a lag of one row, and how arms part after the first row."
    ] * timed
    lacks = (
        "P-values and intervals, which take no account of the noise.",
        "Means of skewed columns, whose tails are mostly noise. Use medians.",
        *_LACKS,
        _NO_CURVES if timed else _NO_ORDER,
    )
    if is_noise:
        method += " **This table is mostly noise: the study is too small for its privacy budget.**"
        supports = ["Trying out code on a table of the right form, and no analysis."]
    if rows_each < 1.2:
        guarantee += (
            " Here a person has about one row. If a real person came under several ids, the "
            "guarantee holds for each id, and not for that person."
        )
    return Description(
        method, True, f"about {n_people:,}", tuple(supports), lacks, columns, guarantee
    )


@dataclass(eq=False, repr=False)
class CohortSynthesizer(Synthesizer):
    """Invent people who are like those of a study, each with a course over time.

    An invented person has constant columns, a level and spread of their own, gaps and drop-out,
    and stands for no real one. Without ``epsilon``, the fitted model is as private as the table:
    publish with ``release``, and read its audit. See docs/anonymize.md.

    Parameters
    ----------
    time_column : str or int, optional
        The column of numbers or dates that puts a person's rows in order. By default it is a
        column that plainly numbers or dates the visits, and without one rows have no order.
    person_columns : list, optional
        The columns that are constant for a person. By default they are found.
    rules, identifiers, min_people
        As for `SurrogateAnonymizer`. With a time, rules across a person's rows are found too, as
        "nothing after died == True", "total never falls", "baseline == first(score)",
        "start == previous(stop)" and "age keeps step with date".
    epsilon : float, optional
        Gives (epsilon, delta) differential privacy for adding or removing one person with all
        their rows. It covers the fitted model, which may then be shared, and all its samples.
        Every further fit spends again. Only stated ``rules`` hold. See docs/privacy.md.
    delta : float, default=1e-6
    domain : dict, optional
        Each column's range as a tuple, or its possible values as a list. A value outside is clipped
        or dropped. ``epsilon`` needs all columns: never take those from the data.
    group_column : str, int or list, optional
        Take the people from these columns of a DataFrame, in place of ``groups``. Each
        combination counts as a person, so name no visit or session.
    random_state : int or numpy random generator, optional
        Seeds ``fit`` alone, and never the noise of ``epsilon``. ``sample`` takes a seed of its own.
    verbose : int, default=0
        Show progress bars.
    device : str or torch.device, default="auto"
        Where the network is trained. "auto" uses CUDA when it is there.

    Attributes
    ----------
    n_people_ : int
        How many real people are behind the model. With ``epsilon`` it has noise.
    person_columns_, rules_ : list
        The columns that are constant for a person, and the rules that every row keeps.
    budget_ : DataFrame
        With ``epsilon``, each measurement's share of the budget, its rho of zero-concentrated
        privacy, and the scale of its noise in sensitivities.
    bound_ : (float, float)
        With ``epsilon``, the best AUC that any attacker of membership can reach, and the share of
        the participants that one can find at 1% false alarms.
    guarantee_ : str
        With ``epsilon``, all that in words.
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
    delta: float = 1e-6
    domain: Mapping[Any, Any] | None = None
    group_column: Any = None
    random_state: Any = None
    verbose: int = 0
    device: str | torch.device = "auto"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "time_column": [str, Integral, None],
        "person_columns": GROUP_COLUMN,
        "rules": RULES,
        "identifiers": IDENTIFIERS,
        "min_people": [COUNT],
        "epsilon": [POSITIVE, None],
        "delta": [fraction("neither")],
        "domain": [Mapping, None],
        "group_column": GROUP_COLUMN,
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
        "device": [str, torch.device],
    }
    _saved: ClassVar = {
        **dict.fromkeys(["_names", "_fitted_with"], Any),
        "_columns": Columns,
        "_model": CohortModel | PrivateModel,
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
        if self.epsilon is None:
            columns = learn_columns(self, X, groups, as_given=column_names(self.time_column))
        else:
            columns = declared_columns(self, X, groups)
        check_size(X, columns)
        table, people, ids = (read if self.epsilon is None else read_privately)(
            X, y, groups, columns
        )
        settings = self._settings(table, people, columns.names is not None)
        model: CohortModel | PrivateModel
        if self.epsilon is not None:
            domain = declare(self.domain, table.columns.tolist(), columns.names is not None)
            model = PrivateModel.learn(table, people, domain, self._budget(), settings)
        else:
            if self.domain is not None:
                warn_privacy("Without epsilon, domain only limits the values: nothing is private.")
                table = within_domain(table, self.domain, settings.time_column)
            check_groups_are_people(table, ids, people)
            model = CohortModel.learn(table, people, ids, settings)
        commit(
            self,
            _columns=columns,
            _names=table.columns.tolist(),
            _model=model,
            _fitted_with=self._parameters_of_fit(
                time_column=settings.time_column,
                person_columns=settings.person_columns,
                random_state=settings.seed,
            ),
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
        table.insert(0, unused(PERSON, self._names), people)
        return table

    def release(
        self, X: Any, y: Any = None, groups: Any = None, *, analysis: Analysis | None = None
    ) -> Release:
        """Return ``n_people_`` invented people, and their audit, which is not private.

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
        reader = read if self._fitted_with["epsilon"] is None else read_privately
        real, people, ids = reader(X, y, groups, self._columns)
        if real.shape[1] != len(self._names):
            raise ValueError("Pass y to both fit and release, or to neither.")
        table, settings = self.sample(self._model.n_people), self._fitted_with
        person, time = table.columns[0], settings["time_column"]
        if settings["epsilon"] is None:
            # Between people and within them, which is as many statistics as two labels have.
            warn_if_few_people(
                self._model.n_people, real.shape[1], 1 + (len(real) > people.max() + 1)
            )

        def remake(model: CohortSynthesizer, rows: np.ndarray) -> tuple[Any, ...]:
            model.fit(real.iloc[rows], groups=people[rows])
            remade = model.sample(len(np.unique(people[rows])))
            return remade.iloc[:, 1:], None, remade.iloc[:, 0]

        fitted = self._model.attributes()
        guarantee = fitted.get("guarantee_")
        columns = column_remarks(person, time, fitted["person_columns_"])
        about = fitted["n_people_"], time is not None, columns
        if isinstance(model := self._model, PrivateModel):
            rows_each = len(table) / model.n_people
            description = describe_private(*about, fitted["guarantee_"], model.is_noise, rows_each)
        else:
            description = describe(*about).with_suppressed(
                model.layout.schema.suppressed(self._names)
            )
        return self._make_release(
            table,
            description,
            real=(real, None, ids),
            added_columns={"pseudonyms": person},
            remake=remake,
            guarantees=() if guarantee is None else (guarantee,),
            bound=fitted.get("bound_"),
            time_column=time,
            analysis=analysis,
        )

    def forecast(self, n_people: int, n_columns: int, error: float = 0.05) -> pd.Series:
        """Say what the noise of ``epsilon`` will do. This needs no data, and spends nothing.

        Parameters
        ----------
        n_people, n_columns : int
            The study's shape. More rows of the same people do not help.
        error : float, default=0.05
            The error that you could accept.

        Returns
        -------
        Series
            "distribution_error" is a column's mean Kolmogorov-Smirnov distance, "correlation_error"
            the noise in a correlation between people, and "people_needed" brings both to ``error``.
            They are rough, and the model's own error comes on top.
        """
        validate(self)
        if self.epsilon is None:
            raise ValueError("forecast is about the noise of epsilon. Set epsilon.")
        if not (n_people >= 1 and n_columns >= 1 and 0 < error < 1):
            raise ValueError("n_people and n_columns must be positive, and error between 0 and 1.")
        noise = self._budget().noise
        errors = {
            "distribution_error": distribution_error(noise, n_people, n_columns),
            "correlation_error": correlation_error(noise, n_people, n_columns),
            "people_needed": people_needed(noise, error, n_columns),
        }
        return pd.Series(errors, dtype=object)

    def _budget(self) -> Budget:
        assert self.epsilon is not None
        return Budget.of(float(self.epsilon), float(self.delta))

    def _settings(self, table: pd.DataFrame, people: np.ndarray, has_names: bool) -> Settings:
        time = named(self.time_column, "time_column", table, has_names)
        constant = named(self.person_columns, "person_columns", table, has_names)
        if not time:
            time = forgotten_time(table.drop(columns=constant), people, self.epsilon is not None)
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
