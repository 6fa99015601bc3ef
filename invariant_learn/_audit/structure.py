"""Whether a release keeps what is known of people and of time, and not only of rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .findings import DIFFERS, MEASURED, USE, Finding, untested
from .panels import Panel, Panels

STRUCTURE = "Structure of people and of time"
VARIANCE = "Error of the share of variance between people"
BETWEEN = "Error of a correlation between people"
WITHIN = "Error of a correlation within people"
LAG = "Error of the lag correlation"
COURSE = "Error of the course over time"
LOST = "The release has lost its people"

_MEANINGS = {
    VARIANCE: "Of a column's ranks, on average over the columns.",
    BETWEEN: "Rank correlations among people's means and spreads, on average over the pairs.",
    WITHIN: "Correlations of ranks about each person's own mean, on average over the pairs.",
    LAG: "The correlation of a row with the person's row before, about their own mean.",
    COURSE: "A column's mean at each stage since a person's first row, in standard deviations.",
}
_NEEDS = {
    VARIANCE: "It takes people with several rows.",
    BETWEEN: "It takes two columns that differ between people.",
    WITHIN: "It takes two columns that change within a person.",
    LAG: "It takes a column that changes within a person, and people with three rows or more.",
    COURSE: "It takes a column that changes within a person, and several times.",
}
_CONTROL = "The control compares one half of the real people with the other."
_UNTIMED = "A person's rows were taken in the table's order. Pass time_column= for another."
_FEWEST_PEOPLE = 6  # so that each half has a correlation
_STAGES, _SPLITS, _SPLIT_VALUES = 12, 5, 2**20
_TIMES_CONTROL, _TELLING_ERROR = 2, 0.05  # an error above both is reported as a difference
_LOST_SHARE, _TELLING_SHARE = 0.25, 0.02  # of the real share of variance; and of all variance


def structure(panels: Panels | str, rng: np.random.Generator) -> list[Finding]:
    """Return a finding for each kind of structure, beside real people against other real people."""
    if not isinstance(panels, str) and panels.real.n_people < _FEWEST_PEOPLE:
        panels = f"It takes {_FEWEST_PEOPLE} real people."
    if isinstance(panels, str):
        return [untested(STRUCTURE, panels, USE)]
    real, released = _ranked(panels.real), _ranked(panels.released)
    shares = np.arange(1, _STAGES) / _STAGES
    stages = np.unique(np.quantile(np.nan_to_num(real.elapsed), shares, method="lower"))

    def measure(panel: Panel) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore", divide="ignore"):
            return _statistics(panel, panels.varying, stages)

    of_real, of_released, controls = measure(real), measure(released), []
    for _ in range(np.clip(_SPLIT_VALUES // real.values.size, 1, _SPLITS)):
        half = rng.permutation(real.n_people) % 2 == 0
        controls.append(_errors(measure(real.of(half)), measure(real.of(~half))))
    control = pd.DataFrame(controls).mean()
    lost, levels = _levels(of_real[VARIANCE], of_released[VARIANCE])
    findings = []
    for test, error in _errors(of_real, of_released).items():
        if np.isnan(error) or np.isnan(control[test]):
            findings.append(untested(test, _NEEDS[test], USE))
            continue
        sentences = [
            f"{LOST}." if lost and test in (VARIANCE, BETWEEN) else "",
            levels if test == VARIANCE else "",
            _MEANINGS[test],
            _UNTIMED if test in (LAG, COURSE) and not panels.timed else "",
            _CONTROL,
        ]
        note = " ".join(filter(None, sentences))
        differs = error > max(_TIMES_CONTROL * control[test], _TELLING_ERROR)
        verdict = DIFFERS if differs or (lost and test == VARIANCE) else MEASURED
        findings.append(Finding(USE, test, verdict, error, control=float(control[test]), note=note))
    return findings


def _ranked(panel: Panel) -> Panel:
    return replace(panel, values=pd.DataFrame(panel.values).rank(pct=True).to_numpy())


def _statistics(panel: Panel, varying: np.ndarray, stages: np.ndarray) -> dict[str, np.ndarray]:
    """Return the figures of each kind, which are NaN where the rows do not define them."""
    present = ~np.isnan(panel.values)
    n_values, means = present.sum(0), panel.means(panel.values)
    centred = panel.values - np.nansum(panel.values, 0) / n_values
    variance = np.nansum(centred**2, 0) / (n_values - 1)
    variance[variance < 1e-20] = np.nan
    own = panel.values - means[panel.people]
    own[np.abs(own) < 1e-12] = 0  # what rounding leaves of a constant
    # With these degrees of freedom, rows that are shuffled among people have a share of 0.
    within = np.nansum(own**2, 0) / (n_values - (~np.isnan(means)).sum(0))
    own = own[:, varying]
    summaries = pd.DataFrame(np.hstack([means, panel.means(own**2)]).round(12)).rank()
    later = np.flatnonzero(panel.follows & (np.bincount(panel.people) > 2)[panel.people])
    now, before = np.nan_to_num(own[later] + 0 * own[later - 1]), own[later - 1] + 0 * own[later]
    stage = np.where(np.isnan(panel.elapsed), -1, np.searchsorted(stages, panel.elapsed))
    course = pd.DataFrame((centred / np.sqrt(variance))[:, varying]).groupby(stage).mean()
    course = course.reindex(range(len(stages) + 1 if panel.elapsed.any() else 0))
    return {
        VARIANCE: 1 - within / variance,
        BETWEEN: _pairwise_correlations((summaries - summaries.mean()).to_numpy()),
        WITHIN: _pairwise_correlations(own),
        LAG: np.nansum(now * before, 0) / np.sqrt((now**2).sum(0) * np.nansum(before**2, 0)),
        COURSE: course.to_numpy().ravel(),
    }


def _pairwise_correlations(centred: np.ndarray) -> np.ndarray:
    """Return the correlation of each pair of columns, over the rows that have both."""
    values = np.nan_to_num(centred)
    squares = (values**2).T @ ~np.isnan(centred)
    return (values.T @ values / np.sqrt(squares * squares.T))[np.triu_indices(len(squares), 1)]


def _errors(real: dict[str, np.ndarray], other: dict[str, np.ndarray]) -> dict[str, float]:
    """Return the mean errors. What only the other table leaves undefined, it has lost."""
    errors = {}
    for test, wanted in real.items():
        values = np.nan_to_num(other[test]) if other[test].shape == wanted.shape else 0
        errors[test] = float(pd.Series(np.abs(wanted - values)).mean())
    return errors


def _levels(real: np.ndarray, released: np.ndarray) -> tuple[bool, str]:
    """Say whether little is left of the differences between people, and give the two shares."""
    if np.isnan(real).all():
        return False, ""
    in_real, in_released = (
        max(0, np.nan_to_num(v[~np.isnan(real)]).mean()) for v in (real, released)
    )
    lost = in_real > _TELLING_SHARE and in_released < _LOST_SHARE * in_real
    return (
        lost,
        f"The share is {in_real:.2f} in the real table, and {in_released:.2f} in the released one.",
    )
