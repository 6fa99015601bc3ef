"""The result of `invariance_report`, and how it shows in a terminal, a notebook or a DataFrame."""

import textwrap
from dataclasses import asdict, dataclass
from html import escape

import pandas as pd

SINGLE_ROW = "one row"  # the scenario behind the score
ON_UNSEEN = ", on unseen groups"  # ends the name of a scenario that is about new people
# The sources: what an attacker may be shown.
FEATURES, RAW, LABEL = "features", "raw input", "label alone"
_INTERVALS_NOTE = (
    'An interval about "these people" holds for further rows of the same groups, if rows are '
    'independent, and says nothing of anyone else. An interval about "new people" counts each '
    "group as one observation."
)


@dataclass(frozen=True)
class Attack:
    """How well one attacker did in one scenario, on one source.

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

    def _formatted(self, value: float) -> str:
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
        attacks = [a for a in self.attacks if (a.scenario, a.source) == (scenario, source)]
        if not attacks:
            measured = list(dict.fromkeys((a.scenario, a.source) for a in self.attacks))
            raise KeyError(f"The report has no {(scenario, source)}. It has {measured}.")
        return max(attacks, key=lambda attack: attack.accuracy)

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
        """Return the tables to show, by their titles."""

        def interval(attack: Attack) -> str:
            value, low, high = map(attack._formatted, (attack.accuracy, attack.low, attack.high))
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
            chance = "R2 of 0" if best.measure == "R2" else best._formatted(best.chance)
            row = scenarios.setdefault(scenario, {"about": best.about, "chance": chance})
            row[source] = interval(best) if source == FEATURES else best._formatted(best.accuracy)
        return {
            "Each attacker, on one row of features of these people": pd.DataFrame(attackers).T,
            "The best attacker in each scenario": pd.DataFrame(scenarios).T,
        }

    def __repr__(self) -> str:
        tables = [f"{title}:\n{table.to_string()}" for title, table in self._tables().items()]
        notes = "\n".join(
            textwrap.fill(f"- {note}", 88, subsequent_indent="  ")
            for note in (_INTERVALS_NOTE, *self.notes)
        )
        return "\n\n".join([self._headline(), *tables, notes])

    def _repr_html_(self) -> str:
        # The two classes keep a notebook from reading dollar signs in names as mathematics.
        tables = "".join(
            f"<p>{title}</p>{table.to_html()}" for title, table in self._tables().items()
        )
        notes = "".join(f"<li>{escape(note)}</li>" for note in (_INTERVALS_NOTE, *self.notes))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{self._headline()}</b>'
            f"{tables}<ul>{notes}</ul></div>"
        )
