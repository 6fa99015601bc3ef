"""Do a study's conclusions survive in its invented people?

python examples/benchmarks/cohort_findings.py tests                # made-up studies of 40 people
python examples/benchmarks/cohort_findings.py mixed --data data    # needs statsmodels
python examples/benchmarks/cohort_findings.py wearers --data data

"tests" and "mixed" give the share of studies in which a 5% test finds an effect of a random arm,
where there is none and where one was added. "mixed" also fits a model to each study as it is.
"wearers" gives the accuracy of naming the activity of a person who is left out.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cohort import trial
from common import load, parser
from scipy.stats import ttest_ind
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from invariant_learn import CohortSynthesizer
from invariant_learn.exceptions import DataWarning, PrivacyWarning

# The people, the time, the outcome, and the terms of a model of it.
REAL = {
    "apple_watch": ("subject", None, "heart_rate", "age + gender + activity"),
    "parkinsons_updrs": ("subject#", "test_time", "total_UPDRS", "age + sex + test_time"),
}


def invent(table: pd.DataFrame, time: str | None, seed: int) -> pd.DataFrame:
    model = CohortSynthesizer(time, group_column="person", random_state=seed).fit(table)
    return model.sample(model.n_people_, random_state=seed)


def diary(rng: np.random.Generator, effect: float) -> pd.DataFrame:
    """Make up two weeks of 40 people's steps and sleep."""
    person, day = np.divmod(np.arange(40 * 14), 14)
    treated, level = rng.permutation(40)[person] % 2, rng.normal(size=40)[person]
    active = level + effect * treated + rng.normal(size=len(day))
    sleep = 7 + 0.3 * level + 0.5 * rng.normal(size=40)[person] + rng.normal(size=len(day))
    columns = {"steps": np.exp(8.7 + 0.35 * active).round(), "sleep": sleep.round(1)}
    table = pd.DataFrame({"person": person, "day": day, "treated": treated} | columns)
    return table[rng.random(len(day)) > 0.1]


def p_between(table: pd.DataFrame, summaries: pd.Series) -> float:
    treated = table.groupby("person")["treated"].first()[summaries.index] > 0
    return ttest_ind(summaries[treated], summaries[~treated]).pvalue


def p_of_means(table: pd.DataFrame) -> float:
    return p_between(table, table.groupby("person")["steps"].mean())


def p_of_slopes(table: pd.DataFrame) -> float:
    table = table[table.groupby("person")["day"].transform("size") > 3]
    each = table.groupby("person")[["day", "systolic"]].cov().xs("day", level=1)
    return p_between(table, each["systolic"] / each["day"])


def mixed_model(table: pd.DataFrame, formula: str) -> Any:
    from statsmodels.formula.api import mixedlm

    return mixedlm(formula, table, groups="person").fit(method="powell")


def with_arms(table: pd.DataFrame, outcome: str, rng: np.random.Generator, effect: float) -> Any:
    """Treat a random half of the people, by so many standard deviations of people's means."""
    codes, people = pd.factorize(table["person"])
    treated = rng.permutation(len(people))[codes] % 2
    shift = effect * table.groupby("person")[outcome].mean().std()
    return table.assign(treated=treated, **{outcome: table[outcome] + shift * treated})


def rates(
    name: str, study: Callable, effect: float, time: str | None, p_value: Callable, repeats: int
) -> None:
    for size in 0, effect:
        found = []
        for seed in range(repeats):
            real = study(np.random.default_rng([seed, size != 0]), effect=size)
            found.append([p_value(table) < 0.05 for table in (real, invent(real, time, seed))])
        real_rate, rate = np.mean(found, 0)
        kind = "a true effect" if size else "no effect"
        print(f"{name}, {kind}: real {real_rate:.0%}, invented {rate:.0%}", flush=True)


def tests(given: Any) -> None:
    repeats = given.repeats or 200
    rates("means in a diary", diary, 0.8, "day", p_of_means, repeats)
    rates("slopes in a trial", partial(trial, 40), 35, "day", p_of_slopes, repeats)


def real_studies(folder: Path) -> Iterator[tuple[str, pd.DataFrame, str | None, str, str]]:
    for name, (person, *rest) in REAL.items():
        yield name, pd.read_csv(folder / f"{name}.csv.gz").rename(columns={person: "person"}), *rest


def mixed(given: Any) -> None:
    for name, real, time, outcome, terms in real_studies(given.data):
        formula = f"{outcome} ~ {terms}"
        fits = [mixed_model(t, formula) for t in (real, *(invent(real, time, s) for s in range(3)))]
        columns = [
            {term: f"{fit.params[term]:.3g} ({fit.bse[term]:.2g})" for term in fit.fe_params.index}
            | {"share between people": f"{1 - 1 / (1 + fit.params['person Var']):.2f}"}
            for fit in fits
        ]
        table = pd.DataFrame(columns, ["real", "invented 1", "invented 2", "invented 3"]).T
        print(f"\n{name}: {formula}, with standard errors\n{table.to_string()}", flush=True)
        # Only the model's columns, so that a hundred fits are quick.
        used = real[["person", outcome, *terms.split(" + ")]]
        rates(
            name,
            partial(with_arms, used, outcome),
            0.8,
            time,
            lambda t, formula=formula: mixed_model(t, f"{formula} + treated").pvalues["treated"],
            given.repeats or 40,
        )


def wearers(given: Any) -> None:
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    for name in "watch", "hapt":
        X, y, people = load(name, given.data)
        real = pd.DataFrame(X).add_prefix("x").assign(activity=y.astype(str), person=people)
        tables = [real, *(invent(real, None, seed) for seed in range(given.repeats or 2))]
        parts = [(t.filter(like="x"), t["activity"], t["person"]) for t in tables]
        found = [
            cross_val_score(model, X, y, groups=who, cv=LeaveOneGroupOut()).mean()
            for X, y, who in parts
        ]
        print(f"{name}: real {found[0]:.3f}, invented {np.round(found[1:], 3)}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (tests, mixed, wearers)}
    options = parser(__doc__)
    options.add_argument("part", choices=parts)
    options.add_argument("--repeats", type=int)
    given = options.parse_args()
    given.repeats = 1 if given.quick else given.repeats
    for category in DataWarning, PrivacyWarning:  # the same for each of many studies
        warnings.simplefilter("ignore", category)
    parts[given.part](given)


if __name__ == "__main__":
    main()
