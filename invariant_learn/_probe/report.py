"""The results of a probe, for a terminal, a notebook or a DataFrame."""

import textwrap
from dataclasses import asdict, dataclass
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._data.people import group_indices, pairs
from .._stats.intervals import PeopleInCells, clopper_pearson

# --- How well an attacker's guesses did, with a 95% interval.

ONE_GROUP = (
    "The scored rows hold fewer than two groups with at least two rows each. An attacker that "
    "has one group to choose from is always right, so its accuracy says nothing. This is what "
    "a LeaveOneGroupOut test fold looks like: score held-out rows of several groups instead, "
    "as InvariantSearchCV does."
)


class Accuracy(NamedTuple):
    """Balanced accuracy, or R2."""

    value: float
    low: float
    high: float
    chance: float


def balanced_accuracy(truth: np.ndarray, evidence: np.ndarray, units: np.ndarray) -> Accuracy:
    """Score guesses among the groups present. Rows of one unit count as one independent trial."""
    present, codes = np.unique(truth, return_inverse=True)
    if len(present) < 2:
        raise ValueError(ONE_GROUP)
    hits = evidence[:, present].argmax(1) == codes
    value = float(np.mean(np.bincount(codes, hits) / np.bincount(codes)))
    # The number of trials that gives a plain mean the same variance: a unit counts by its share.
    shares = 1 / (len(present) * np.bincount(codes)[codes])
    trials = 1 / np.sum(np.bincount(np.unique(units, return_inverse=True)[1], shares) ** 2)
    return Accuracy(value, *clopper_pearson(value * trials, trials), 1 / len(present))


def pooled_accuracy(
    rows: np.ndarray, truth: np.ndarray, evidence: np.ndarray, size: int, seed: int
) -> Accuracy | None:
    """Score an attacker that adds up its evidence over ``size`` rows of one group.

    Groups with fewer rows are left out. None means that fewer than two remain.
    """
    rng, once = np.random.default_rng(seed), np.unique(rows, return_index=True)[1]
    groups = [once[own] for own in group_indices(truth[once]) if len(own) >= size]
    if len(groups) < 2:
        return None
    orders = [rng.permutation(own) for own in groups for _ in range(10)]  # new bags steady the mean
    rounds = [order[: len(order) // size * size].reshape(-1, size) for order in orders]
    scored = [(truth[bags[:, 0]], evidence[bags].sum(1), np.arange(len(bags))) for bags in rounds]
    named, summed, turn = map(np.concatenate, zip(*scored, strict=True))
    return balanced_accuracy(named, summed, pairs(named, turn))


def r_squared(truth: np.ndarray, guess: np.ndarray, units: np.ndarray) -> Accuracy:
    """Return R2, with a 95% interval that holds for new units."""
    if not np.ptp(truth):
        raise ValueError("The attribute has one value in the scored rows. Pass rows that differ.")
    errors, squares = (truth - guess) ** 2, (truth - truth.mean()) ** 2
    if not (left := float(errors.sum() / squares.sum())):
        return Accuracy(1.0, 1.0, 1.0, 0.0)
    # To first order, the error of log(1 - R2) is that of the mean of these terms.
    terms = errors / errors.mean() - squares / squares.mean()
    people = PeopleInCells.of(np.zeros(len(truth), dtype=int), 1, units, np.ones(len(truth)))
    with np.errstate(over="ignore"):
        least, most = left * np.exp(people.jackknife(terms[:, None]).interval(0.95)).ravel()
    return Accuracy(1 - left, float(1 - most), float(1 - least), 0.0)


SINGLE_ROW = "one row"
ON_UNSEEN = ", on unseen groups"
FEATURES, RAW, LABEL = "features", "raw input", "label alone"
_ABOUT = (
    "An interval about these people is for more of their rows, taken to be independent, and says "
    "nothing of anyone else. One about new people counts each group as one person."
)


@dataclass(frozen=True)
class Attack:
    """How one attacker did.

    Attributes
    ----------
    scenario : str
        What the attacker has and wants, such as "one row" or "10 rows of one group".
    source : str
        What it sees: "features", "raw input" or "label alone".
    attacker : str
    accuracy, low, high : float
        Its balanced accuracy and a 95% interval.
    chance : float
        The balanced accuracy of guessing.
    nll : float
        Its negative log-likelihood in nats, an upper estimate of H(A|Z). NaN for several rows.
    measure : str
        "balanced accuracy", or "R2" for a continuous attribute. Then ``accuracy``, ``low`` and
        ``high`` are R2, ``chance`` is 0 and ``nll`` is NaN.
    about : str
        Whom the interval is about: further rows of "these people", or "new people".
    """

    scenario: str
    source: str
    attacker: str
    accuracy: float
    low: float
    high: float
    chance: float
    nll: float
    measure: str = "balanced accuracy"

    @property
    def about(self) -> str:
        return "new people" if self.scenario.endswith(ON_UNSEEN) else "these people"

    def _figure(self, value: float) -> str:
        return f"{value:.2f}" if self.measure == "R2" else f"{value:.1%}"


@dataclass(frozen=True, repr=False)
class InvarianceReport:
    """What `invariance_report` found.

    Attributes
    ----------
    score : float
        `invariance_score` of the features.
    attacks : tuple of Attack
    entropy : float
        H(A) of the probed rows in nats: the NLL of an attacker that learns nothing.
        NaN for a continuous attribute.
    n_rows, n_groups : int
        How many were probed.
    notes : tuple of str
        What could not be measured, and what to beware of.
    """

    score: float
    attacks: tuple[Attack, ...]
    entropy: float
    n_rows: int
    n_groups: int
    notes: tuple[str, ...]

    def best(self, scenario: str = SINGLE_ROW, source: str = FEATURES) -> Attack:
        """Return the most accurate attack of a scenario on a source."""
        found = [a for a in self.attacks if (a.scenario, a.source) == (scenario, source)]
        if not found:
            have = list(dict.fromkeys((a.scenario, a.source) for a in self.attacks))
            raise KeyError(f"The report has no {(scenario, source)}. It has {have}.")
        return max(found, key=lambda attack: attack.accuracy)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each `Attack`."""
        return pd.DataFrame([asdict(attack) | {"about": attack.about} for attack in self.attacks])

    def _headline(self) -> str:
        if self.best().measure == "R2":
            return f"Invariance score {self.score:.3f} on {self.n_rows:,} rows, as 1 - R2"
        return (
            f"Invariance score {self.score:.3f} on {self.n_rows:,} rows of {self.n_groups:,} "
            f"groups (chance {self.best().chance:.1%}, H(A) {self.entropy:.2f} nats)"
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        def interval(attack: Attack) -> str:
            value, low, high = map(attack._figure, (attack.accuracy, attack.low, attack.high))
            return f"{value} ({low} to {high})"

        attackers = {
            a.attacker: {f"{a.measure} (95%)": interval(a)}
            | ({} if a.measure == "R2" else {"NLL": f"{a.nll:.2f}"})
            for a in self.attacks
            if (a.scenario, a.source) == (SINGLE_ROW, FEATURES)
        }
        scenarios: dict[str, dict[str, str]] = {}
        for scenario, source in dict.fromkeys((a.scenario, a.source) for a in self.attacks):
            best = self.best(scenario, source)
            chance = "R2 of 0" if best.measure == "R2" else best._figure(best.chance)
            row = scenarios.setdefault(
                scenario,
                {"about": best.about, "chance": chance},
            )
            row[source] = interval(best) if source == FEATURES else best._figure(best.accuracy)
        return {
            "Each attacker, on one row of features of these people": pd.DataFrame(attackers).T,
            "The best attacker in each scenario": pd.DataFrame(scenarios).T,
        }

    def __repr__(self) -> str:
        tables = [f"{title}:\n{table.to_string()}" for title, table in self._tables().items()]
        said = _ABOUT, *self.notes
        notes = "\n".join(textwrap.fill(f"- {n}", 88, subsequent_indent="  ") for n in said)
        return "\n\n".join([self._headline(), *tables, notes])

    def _repr_html_(self) -> str:
        # The two classes keep a notebook from reading dollar signs in names as mathematics.
        tables = "".join(
            f"<p>{title}</p>{table.to_html()}" for title, table in self._tables().items()
        )
        notes = "".join(f"<li>{escape(note)}</li>" for note in (_ABOUT, *self.notes))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{self._headline()}</b>'
            f"{tables}<ul>{notes}</ul></div>"
        )
