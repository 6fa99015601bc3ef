"""Does a published study's own analysis say the same of invented people?

    python examples/benchmarks/conclusions.py

Each study's model is fitted by GEE to the real table and to ten synthetic ones. The synthesizer is
told only the time column. Shift is an estimate's distance from the real one, in real standard
errors. A finding is lost if its real |z| is over 3 and the synthetic one is not significant at 5%.
It is false if a real |z| under 1.4 becomes significant, or a finding is significantly reversed.
"""

import warnings

import numpy as np
import pandas as pd
from common import parser
from patsy import EvalEnvironment
from statsmodels.api import families
from statsmodels.formula.api import gee

from invariant_learn import CohortSynthesizer

# The time column, the family, the outcome and the terms.
STUDIES = {
    "respiratory": (
        "month",
        families.Binomial,
        "np.where(status == 'good', 1, 0)",
        "treatment * I(month > 0) + C(centre) + sex + age",
    ),
    "epil": (
        "period",
        families.Poisson,
        "y",
        "center(np.log(base)) * trt + np.log(age) + I(period == 4)",
    ),
    "toenail": (
        "visit",
        families.Binomial,
        "np.where(outcome == 'none or mild', 0, 1)",
        "treatment * time",
    ),
    "sleepstudy": ("Days", families.Gaussian, "Reaction", "Days"),
    "males": (
        "year",
        families.Gaussian,
        "change(wage, person)",
        " + ".join(
            f"change({term}, person)"
            for term in ("union == 'yes'", "married == 'yes'", "exper", "exper ** 2")
        ),
    ),
    "milk": ("Time", families.Gaussian, "protein", "Diet + np.minimum(Time, 3) + Time"),
}


def change(values: pd.Series, person: pd.Series) -> pd.Series:
    """Return the values less their person's mean."""
    return values * 1.0 - values.astype(float).groupby(person).transform("mean")


def compare(name: str, study: pd.DataFrame, n_fits: int) -> pd.DataFrame:
    """Return a row for each term and synthetic table."""
    time, family, outcome, terms = STUDIES[name]
    names = EvalEnvironment([{"np": np, "change": change}])

    def analyse(table: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
        with warnings.catch_warnings(action="ignore"):
            result = gee(
                f"{outcome} ~ {terms}", "person", table, family=family(), eval_env=names
            ).fit()
        return result.params[1:], result.tvalues[1:]

    (real, real_z), rows = analyse(study), []
    is_finding = real_z.abs() > 3
    for seed in range(n_fits):
        model = CohortSynthesizer(time, group_column="person", random_state=seed).fit(study)
        for draw in range(5):
            estimate, z = analyse(model.sample(model.n_people_, random_state=draw))
            significant = z.abs() > 1.96
            is_false = significant & (~is_finding | (z * real_z < 0))
            figures = {
                "shift": ((estimate - real) / (real / real_z)).abs(),
                "lost": (1.0 - significant).where(is_finding),
                "false": (1.0 * is_false).where(is_finding | (real_z.abs() < 1.4)),
            }
            rows.append(pd.DataFrame(figures))
    return pd.concat(rows)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=list(STUDIES))
    args = options.parse_args()
    terms = pd.concat(
        {
            name: compare(name, pd.read_csv(args.data / "studies" / f"{name}.csv"), 2 - args.quick)
            for name in args.sets
        }
    )
    print(terms.groupby(level=0).mean().round(3), terms.mean().round(3), sep="\n\n")


if __name__ == "__main__":
    main()
