"""`SurrogateAnonymizer`: sample synthetic rows from one pooled model, then assign them to people.

``fit`` learns what may be released of each column (`ReleaseSchema`), splits the rows into strata
(strata.py), and fits a Gaussian copula to each (generator.py). ``transform`` and ``release`` give
each real row a stratum, and draw a fresh row from its copula.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from ..._audit.analysis import Analysis, check_analysis
from ..._audit.membership import warn_if_few_people
from ..._base.sklearn_api import (
    COUNT,
    GROUP_COLUMN,
    RANDOM_STATE,
    commit,
    fraction,
    one_of,
    validate,
)
from ..._data.inputs import Columns, read_inputs
from ..._data.preprocessing import chunks
from ..._data.roles import index_names_people
from ..._data.sampling import draw_pseudonyms, draw_seed, permutation
from ..._data.tables import Table, take
from ..._data.targets import as_columns
from ..._table.schema import ReleaseSchema, TableBuilder
from ..._table.screening import RARE_ROWS
from ..._training.devices import choose_device
from ..base import (
    IDENTIFIERS,
    RULES,
    Synthesizer,
    check_groups_are_people,
    check_shape,
    label_name,
    learn_columns,
    people_of,
)
from ..release import Release
from . import publishing
from .generator import Generator, draws, match_rows
from .publishing import (
    check_not_visits,
    check_rows_per_person,
    check_size,
    known_labels,
    shared_labels,
    warn_of_false_findings,
)
from .strata import Strata, fit_network, invariant_features, network_input, sample_rows


@dataclass(eq=False, repr=False)
class SurrogateAnonymizer(OneToOneFeatureMixin, TransformerMixin, Synthesizer):
    """Replace each row of a table by a stand-in that does not say whose it is.

    Synthetic rows are sampled from one model of all the people, and then assigned to people.
    Publish with ``release``, which also hides the order and the counts, and read its audit. Keep
    the fitted model as secret as the real table. See docs/anonymize.md.

    Parameters
    ----------
    keep : "label" or "signal", default="label"
        With "label" there is a guarantee: given the fitted model and the number of a person's
        rows of each label, their unordered rows are independent of who they are, for any attacker
        and any number of rows. Once shuffled, the table is label-conditional synthetic data.
        "signal" also keeps what invariant features say of each row, for tasks that nobody
        declared, and y is optional.
    balance : float, default=0.97
        With "signal", how hard each person's mix of clusters is pulled towards everybody's, from
        0 to 1. Below 1 the leak is only measured. At 1 the guarantee holds, at a cost in accuracy.
    n_codes : int, default=16
        With "signal", about how many clusters of features there are. More keep more of each row,
        and leak more. A small table gets fewer.
    min_people : int, default=3
        The fewest people who must share a label, a cluster, a category or a repeated number for
        it to be released. So many also lie in each stretch of a column's distribution, and at or
        beyond each end of its range.
    rules : "auto" or list of str, default="auto"
        What every released row must keep. "auto" finds the orders, sums, bounded sums and
        determining columns that every real row keeps. A list states rules, such as
        ``"start <= end"``, ``"total == p + q"`` or ``"code -> name"``, and may include "auto". To
        drop a rule, pass ``rules_`` without it.
    identifiers : "auto" or list, default="auto"
        The columns to release blank. "auto" guesses them. A list names them, and may include
        "auto".
    max_epochs : int or "auto", default="auto"
        Of the network that predicts missing labels, or that gives the features.
    group_column : str, int or list, optional
        Take the people from these columns of a DataFrame, in place of ``groups``. They are left
        out of the result. Each combination counts as a person, so name no visit or session.
    random_state : int or numpy random generator, optional
        Seeds ``fit`` alone. Released rows come from the operating system's secure generator, so
        two calls never give the same.
    verbose : int, default=0
        Show progress bars.
    device : str or torch.device, default="auto"
        Where the network is trained. "auto" uses CUDA when it is there.

    Attributes
    ----------
    classes_ : ndarray, or None without y
        The sorted labels that at least ``min_people`` people have.
    rules_ : list of str
        The rules that every released row keeps.
    network_ : APMClassifier, Anonymizer or None
        What predicts missing labels, or gives the features. A single label needs none.
    n_features_in_, feature_names_in_
        The columns seen in fit, without ``group_column``.

    Examples
    --------
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch(as_frame=True)
    >>> model = SurrogateAnonymizer(max_epochs=1).fit(watch.data, watch.target, watch.groups)
    >>> model.release(watch.data, watch.target, watch.groups)
    <Release of 1,833 rows and 73 columns: see .table and .audit>
    """

    keep: str = "label"
    _: KW_ONLY
    balance: float = 0.97
    n_codes: int = 16
    min_people: int = 3
    rules: str | Sequence[str] = "auto"
    identifiers: str | Sequence[Any] = "auto"
    max_epochs: int | str = "auto"
    group_column: Any = None
    random_state: Any = None
    verbose: int = 0
    device: str | torch.device = "auto"

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "keep": [one_of("label", "signal")],
        "balance": [fraction("both")],
        "n_codes": [COUNT],
        "min_people": [COUNT],
        "rules": RULES,
        "identifiers": IDENTIFIERS,
        "max_epochs": [COUNT, one_of("auto")],
        "group_column": GROUP_COLUMN,
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
        "device": [str, torch.device],
    }
    _saved: ClassVar = {
        **dict.fromkeys(["classes_", "network_", "_fitted_with"], Any),
        "_columns": Columns,
        "_schema": ReleaseSchema,
        "_strata": Strata,
        "_generator": Generator,
    }
    _needs_network = True  # the audit's refits do without
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__transform: ClassVar = {"groups": True}

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn what the people have in common. If this raises, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
            Numbers, text, booleans and dates, with or without missing values.
        y : array-like of shape (n_samples,)
            The labels. Optional with ``keep="signal"``.
        groups : array-like of shape (n_samples,)
            The person of each row.

        Returns
        -------
        self
        """
        validate(self)
        choose_device(self.device)
        min_people, seed = self.min_people, draw_seed(self.random_state)
        columns = learn_columns(self, X, groups, as_given=[])
        given = read_inputs(X, y, groups, columns=columns, needs=("groups",))
        X, people = given.X, people_of(given)
        check_shape(X, type(self).__name__)
        labels, classes = shared_labels(y, people, min_people, required=self.keep == "label")
        check_groups_are_people(X, given.groups, people)

        totals, rng = np.bincount(labels[labels >= 0]), np.random.default_rng(seed)
        check_size(len(totals) + self.n_codes * (self.keep == "signal"), X.shape[1])
        rows = sample_rows(labels, people, X.shape[1], rng)
        rows_each = float(np.median(np.bincount(people)))
        sample, labels, people = pd.DataFrame(take(X, rows)), labels[rows], people[rows]
        sample.columns = columns.names or [f"x{i}" for i in range(X.shape[1])]
        check_not_visits(sample, labels, people, rows_each)
        names = given.coded_groups(check=False).values
        schema = ReleaseSchema.learn(
            sample,
            people,
            min_people,
            rules=self.rules,
            identifiers=self.identifiers,
            participants=names,
        )
        encoded = schema.encode(sample)
        inputs = network_input(schema, encoded)
        options = {"random_state": seed, "verbose": self.verbose, "device": self.device}
        train = partial(fit_network, self.keep, inputs, labels, people, self.max_epochs)
        network: Any = train(**options) if self._needs_network else None
        if self.keep == "label":
            strata, row_strata = Strata.of_labels(totals), labels
        else:
            features = invariant_features(network, inputs)
            strata, row_strata = Strata.of_features(
                features, labels, people, totals, self.n_codes, min_people, self.balance, seed
            )
        with self._bar("Fitting", len(strata.labels), "stratum") as bar:
            generator = Generator.learn(
                encoded, people, row_strata, schema, min_people, rng, bar.update
            )

        commit(
            self,
            classes_=classes,
            rules_=schema.rule_texts(sample.columns),
            network_=network,
            _columns=columns,
            _schema=schema,
            _strata=strata,
            _generator=generator,
            _fitted_with=self._parameters_of_fit(random_state=seed),
            **columns.attributes(),
        )
        return self

    def transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Return a stand-in for each row, in X's own columns, units and types.

        Within a person and label, high rows get high stand-ins. So the order still tells of the
        person: to publish, use ``release``. X's index is kept, unless it may name people.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            Predicted if not given. A label outside ``classes_`` gets rows of any label.
        groups : array-like of shape (n_samples,)
            The person of each row, whether seen in ``fit`` or not.

        Returns
        -------
        pandas DataFrame if X is a DataFrame of any kind, and ndarray otherwise
        """
        table, labels, people = self._read(X, y, groups, "get stand-ins of any label")
        strata = self._assign_strata(table, labels, people)
        order = permutation(len(people))
        order = order[np.argsort(people[order], kind="stable")]
        result, matched_on = TableBuilder(self._schema, len(people)), self._schema.about_row
        with self._bar("Drawing", len(people)) as bar:
            for batch, drawn in draws(self._generator, self._schema, strata, order):
                real = self._schema.encode(take(table, batch))[:, matched_on]
                result.put(batch, drawn[match_rows(real, drawn[:, matched_on], people[batch])])
                bar.update(len(batch))
        if not hasattr(X, "columns"):
            return result.array()
        frame = result.frame()
        frame.columns = table.columns
        ids = groups if groups is not None else X[self._columns.group_columns]
        if not index_names_people(table, pd.unique(np.ravel(ids))):
            frame.index = table.index
        return frame

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Fit, and return a stand-in for each row."""
        return self.fit(X, y, groups).transform(X, y, groups)

    def release(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        pseudonyms: bool = False,
        rows_per_person: int | str = "auto",
        analysis: Analysis | None = None,
    ) -> Release:
        """Return a table to publish, and its audit.

        Parameters
        ----------
        X, y, groups
            As for ``transform``. Rows whose label is outside ``classes_`` are left out. Without
            y, ``keep="label"`` releases the predicted label and ``keep="signal"`` none.
        pseudonyms : bool, default=False
            Add a column of fresh random names, for a recipient who must group rows by person.
            They support no test between people: `CohortSynthesizer` does.
        rows_per_person : "auto", "all", "equal" or int, default="auto"
            Beside pseudonyms, the number of rows of each label names a person. "equal" gives
            everybody the mean number of each label, and at least one. An integer caps a person's
            rows, and leaves their mix of labels. "auto" is "equal" with pseudonyms, else "all".
        analysis : callable, optional
            Your own analysis, for the audit to run on both tables. See `metrics.audit_release`.

        Returns
        -------
        Release
        """
        check_analysis(analysis)
        count = check_rows_per_person(rows_per_person, pseudonyms)
        table, labels, people = self._read(X, y, groups, "are left out")
        labelled = y is not None or self._strata.centres is None
        kept = np.flatnonzero(labels >= 0) if labelled else np.arange(len(labels))
        warn_if_few_people(len(np.unique(people[kept])), table.shape[1], len(self._strata.labels))
        warn_of_false_findings(labels[kept], people[kept], bool(pseudonyms))
        assigned = self._assign_strata(table, labels, people)[kept]
        rows, new_labels, owners = publishing.choose_rows(labels[kept], people[kept], count)
        strata = np.where(rows < 0, self._strata.draw(new_labels), assigned[rows])

        result = TableBuilder(self._schema, len(rows))
        with self._bar("Drawing", len(rows)) as bar:
            order = permutation(len(rows))
            for batch, drawn in draws(self._generator, self._schema, strata, order):
                result.put(batch, drawn)
                bar.update(len(batch))
        frame = result.frame()
        frame.columns = self._columns.names or self.get_feature_names_out().tolist()
        added = {}
        if labelled:
            added["released_y"] = pd.Series(self.classes_[new_labels], name=label_name(y))
        if pseudonyms:
            names = draw_pseudonyms(people.max() + 1)
            added["pseudonyms"] = pd.Series(names[owners], name="person")

        released = publishing.joined(frame, added.values())
        added_columns = dict(zip(added, released.columns[frame.shape[1] :], strict=True))
        real_y = None if y is None else as_columns(y, "y", len(people)).iloc[:, 0].to_numpy()
        remake_y = real_y if y is not None else labels if labelled else None

        def remake(model: SurrogateAnonymizer, rows: np.ndarray) -> tuple[Any, ...]:
            model._needs_network = model.keep != "label"  # there it only predicts missing labels
            part = take(table, rows), None if remake_y is None else remake_y[rows], people[rows]
            remade = model.fit(*part).release(*part, rows_per_person=count).table
            return remade.iloc[:, : table.shape[1]], remade.iloc[:, -1] if labelled else None

        exact, min_people = self._strata.balance == 1, self._fitted_with["min_people"]
        label, pseudonym = added_columns.get("released_y"), added_columns.get("pseudonyms")
        description = publishing.description(
            exact, len(np.unique(people)), label, y is None, pseudonym
        )
        suppressed = self._schema.suppressed(frame.columns.tolist())
        suppressed |= {label: RARE_ROWS} if len(kept) < len(labels) else {}
        return self._make_release(
            released,
            description.with_suppressed(suppressed),
            real=(table, real_y, people),
            added_columns=added_columns,
            remake=remake,
            guarantees=publishing.guarantees(
                exact, labelled and y is None, min_people, pseudonyms, count
            ),
            released_groups=owners,
            release_options={"pseudonyms": pseudonyms, "rows_per_person": count},
            analysis=analysis,
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of ``transform``."""
        check_is_fitted(self)
        return super().get_feature_names_out(self._columns.without_groups(input_features))

    def _read(self, X: Any, y: Any, groups: Any, fate: str) -> tuple[Table, np.ndarray, np.ndarray]:
        """Return the features, each row's position in ``classes_`` or -1, and its person."""
        check_is_fitted(self)
        given = read_inputs(X, y, groups, columns=self._columns, needs=("groups",))
        table, people = given.X, people_of(given)
        if y is not None:
            return table, known_labels(y, len(people), self.classes_, fate), people
        if self._strata.centres is not None:
            return table, np.full(len(people), -1), people
        if self.network_ is None:
            return table, np.zeros(len(people), dtype=int), people
        return table, self._apply_network(self.network_.predict, table, np.int32), people

    def _assign_strata(self, table: Table, labels: np.ndarray, people: np.ndarray) -> np.ndarray:
        """Return the stratum from which each row's stand-in is drawn."""
        if self._strata.centres is None:
            return self._strata.draw(labels)
        features = self._apply_network(
            partial(invariant_features, self.network_), table, np.float32
        )
        return self._strata.assign(features, labels, people)

    def _apply_network(self, method: Callable[..., Any], table: Table, dtype: Any) -> np.ndarray:
        """Return what a method of the network gives for all rows."""
        outputs = []
        for part in chunks(table.shape[0], table.shape[1:]):
            rows = network_input(self._schema, self._schema.encode(take(table, part)))
            outputs.append(np.asarray(method(rows), dtype=dtype))
        return np.concatenate(outputs)

    def _bar(self, what: str, total: int, unit: str = "row") -> tqdm:
        return tqdm(desc=what, total=total, unit=unit, disable=not self.verbose)

    def _derived(self) -> dict[str, Any]:
        names = self._columns.names or [f"x{i}" for i in range(len(self._schema.columns))]
        return super()._derived() | {"rules_": self._schema.rule_texts(names)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.keep == "label"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
