"""What may be released of each column, and the way from a table to floats and back."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._base.warnings import warn_privacy
from ..._data.kinds import Boolean, Category, Number
from ..._data.tables import is_text, refuse_infinity
from . import spans
from .column import Column
from .identifiers import Names, is_identifier
from .rules.choosing import choose_rules, split_auto
from .rules.enforcing import enforce
from .rules.forms import Rule
from .rules.text import rule_text
from .screening import WARNINGS, blank, screen
from .spans import Span


@dataclass(frozen=True)
class ReleaseSchema:
    """A table is encoded as a float for each column, then a 0 or 1 for each that has gaps.

    A model learns what `encode` gives, and `settle` turns its draws into the floats of each
    column's kind. The two differ for times with a cycle, and for the ends of spans.
    """

    columns: list[Column]
    rules: list[Rule] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    @staticmethod
    def upgraded(saved: dict[str, Any], version: int) -> dict[str, Any]:
        return saved | {"rules": [], "spans": []}

    @classmethod
    def learn(
        cls,
        sample: pd.DataFrame,
        people: np.ndarray,
        least: int,
        *,
        rules: Any = "auto",
        identifiers: Any = "auto",
        names: Iterable[Any] = (),
        tolerance: float = 0.0,
        plain: Collection[int] = (),
        keeps_people: bool = False,
    ) -> "ReleaseSchema":
        """Describe the columns, and warn of those that cannot be released as they are.

        ``rules`` and ``identifiers`` are the estimator's, and ``names`` are the people's own.
        A rule is found though a share of ``tolerance`` of the rows break it. The columns at the
        positions in ``plain`` are not guessed to be identifiers, and are encoded as they are.
        With ``keeps_people``, the model keeps what is constant for a person so.
        """
        participants = Names(names)
        listed, guessed = _identifiers(sample, people, least, identifiers, participants, plain)
        hidden = listed | guessed
        for i in sorted(listed):
            if is_text(sample.iloc[:, i]):
                participants.add(sample.iloc[:, i].unique())
        found = [
            (blank(values), "id" if i in guessed else None)
            if i in hidden
            else screen(values, people, least, participants)
            for i, (_, values) in enumerate(sample.items())
        ]
        for problem, message in WARNINGS.items():
            own = [
                n for n, (_, p) in zip(sample.columns.tolist(), found, strict=True) if p == problem
            ]
            if own and not (keeps_people and problem == "personal"):
                warn_privacy(message.format(names=own, least=least))
        columns = [column for column, _ in found]
        for i in plain:
            columns[i].cycle = None
        self = cls(columns)
        if any(isinstance(column.kind, Category) for column in columns):
            self._order_categories(self.floats(sample))
        kept = choose_rules(rules, sample, people, least, columns, tolerance, hidden)
        ends = spans.learn(self.floats(sample), people, least, columns, kept, plain)
        return cls(columns, kept, ends)

    def rule_texts(self, names: Sequence[Any]) -> list[str]:
        """Return the rules as ``rules=`` takes them."""
        return [rule_text(rule, names) for rule in self.rules]

    @property
    def gapped(self) -> list[int]:
        """The positions of the columns that have missing values."""
        return [i for i, column in enumerate(self.columns) if column.has_gaps]

    @property
    def discrete(self) -> np.ndarray:
        """For each encoded column, whether there is nothing between its values."""
        own = [isinstance(c.kind, Category | Boolean) for c in self.columns]
        return np.array(own + [True] * len(self.gapped))

    @property
    def about_row(self) -> np.ndarray:
        """For each encoded column, whether it may steer which draw a row gets."""
        own = np.array([column.about_row for column in self.columns])
        return np.concatenate([own, own[self.gapped]])

    @property
    def limits(self) -> np.ndarray:
        """The lowest and highest value of each encoded column, NaN where none is released."""
        learned = dict(enumerate(self.columns)) | {span.end: span.distance for span in self.spans}
        own = [c.warp(np.array(c.limits or (np.nan, np.nan), float)) for c in learned.values()]
        return np.array(own + [np.arange(2)] * len(self.gapped), dtype=float).T

    def encode(self, part: Any) -> np.ndarray:
        """Return rows from `take` as a model learns them."""
        return self.unsettled(self.floats(part))

    def unsettled(self, values: np.ndarray) -> np.ndarray:
        """Turn rows as `settle` gives them, in place, into those that a model learns."""
        bases = [span.base(values[:, span.start].copy(), self.columns) for span in self.spans]
        for i, column in enumerate(self.columns):
            if column.cycle is not None:
                values[:, i] = column.warp(values[:, i])
        for span, base in zip(self.spans, bases, strict=True):
            values[:, span.end] = (values[:, span.end] - base).round(9)
        return values

    def floats(self, part: Any) -> np.ndarray:
        """Return rows from `take` as `settle` gives them."""
        if self._are_numbers(part):
            values = np.array(part, dtype=np.float64)
            gaps = np.isnan(values[:, self.gapped])
        else:
            part = pd.DataFrame(part)
            values = np.full(part.shape, np.nan)
            for i, column in enumerate(self.columns):
                if column.limits is not None:
                    values[:, i] = column.kind.encode(part.iloc[:, i])
            gaps = part.iloc[:, self.gapped].isna().to_numpy(dtype=bool)
        refuse_infinity(values, getattr(part, "columns", range(part.shape[1])))
        return np.hstack([values, gaps]) if self.gapped else values

    def _are_numbers(self, part: Any) -> bool:
        dtypes = set(part.dtypes) if isinstance(part, pd.DataFrame) else {part.dtype}
        return all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes) and all(
            isinstance(c.kind, Number) and not c.kind.origin for c in self.columns
        )

    def settle(self, drawn: np.ndarray, fixed: Collection[int] = ()) -> np.ndarray:
        """Bring drawn rows, in place, onto values that may be released and that keep the rules.

        To keep a rule, the columns at the positions in ``fixed`` are the last to move.
        """
        ends = {span.end for span in self.spans}
        for i, column in enumerate(self.columns):
            if i not in ends:
                drawn[:, i] = column.settle(drawn[:, i])
        for span in self.spans:
            base = span.base(drawn[:, span.start], self.columns)
            end = replace(self.columns[span.end], mirrors=(False, False))
            drawn[:, span.end] = end.settle(base + span.distance.settle(drawn[:, span.end]))
        for flag, position in enumerate(self.gapped, len(self.columns)):
            drawn[drawn[:, flag] >= 1, position] = np.nan
        enforce(drawn, self.columns, self.rules, fixed)
        return drawn

    def _order_categories(self, encoded: np.ndarray) -> None:
        """Put unordered categories in the order in which they best follow the other columns.

        The generator knows only whether one column rises with another.
        """
        ranks = pd.DataFrame(encoded).rank()
        ranks = ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy(copy=True)
        for i, column in enumerate(self.columns):
            kind = column.kind
            if not isinstance(kind, Category) or kind.ordered or len(kind.names) < 3:
                continue
            ranks[:, i] = 0  # its present order means nothing
            by_category = pd.DataFrame(ranks).groupby(encoded[:, i])
            means, sizes = by_category.mean().to_numpy(), by_category.size().to_numpy()
            direction = np.linalg.svd(means * np.sqrt(sizes)[:, None], full_matrices=False)[2][0]
            order = np.argsort(means @ direction, kind="stable")
            column.kind = replace(kind, names=[kind.names[j] for j in order])
            known = ~np.isnan(encoded[:, i])
            ranks[known, i] = np.argsort(order)[encoded[known, i].astype(int)]
            ranks[known, i] = (ranks[known, i] - ranks[known, i].mean()) / ranks[known, i].std()


def _identifiers(
    sample: pd.DataFrame,
    people: np.ndarray,
    least: int,
    setting: Any,
    participants: Names,
    plain: Collection[int],
) -> tuple[set[int], set[int]]:
    """Return the positions of the identifiers that the user lists, and of those guessed."""
    guess, names = split_auto(setting)
    columns = sample.columns.tolist()
    if unknown := [name for name in names if name not in columns]:
        raise ValueError(
            f"identifiers names {unknown}, which X does not have among its columns "
            f"{columns[:20]}. A group column is left out already."
        )
    listed = {columns.index(name) for name in names}
    return listed, {
        i
        for i, (_, values) in enumerate(sample.items() if guess else ())
        if i not in listed and i not in plain and is_identifier(values, people, least, participants)
    }
