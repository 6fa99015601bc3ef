"""What differential privacy for each person costs.

python examples/benchmarks/private.py epsilon --data data   # the measures of cohort.py
python examples/benchmarks/private.py people --data data    # error by people, beside the forecast
"""

import warnings
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from cohort import DOMAINS, STUDIES, load, score, split
from common import parser
from scipy.stats import ks_2samp

from invariant_learn import CohortSynthesizer
from invariant_learn.exceptions import DataWarning, ResultWarning


def private(name: str, epsilon: float, rules: bool = False) -> CohortSynthesizer:
    study = STUDIES[name]
    return CohortSynthesizer(
        study.time,
        person_columns=study.constants,
        rules=[f"{low} <= {high}" for low, high in study.orders * rules],
        epsilon=epsilon,
        domain=DOMAINS[name],
        group_column="person",
    )


def epsilon(given: Any) -> None:
    rows = []
    for name in given.sets:
        table = load(name, given.data)
        for budget in [1] if given.quick else [0.5, 1, 4, 10]:
            for fold in range(given.repeats):
                (fitted, held_out), start = split(table, fold % 2), process_time()
                model = private(name, budget, given.rules).fit(fitted)
                invented = model.sample(fitted["person"].nunique())
                spent = {"set": name, "epsilon": budget, "seconds": process_time() - start}
                rows.append(score(fitted, held_out, invented, STUDIES[name]) | spent)
    found = pd.DataFrame(rows)
    print(found.groupby(["set", "epsilon"]).mean().round(3).to_string())
    print(found.drop(columns="set").groupby("epsilon").mean().round(3).to_string())


def people(given: Any) -> None:
    rows, rng = [], np.random.default_rng(0)
    for name in given.sets:
        table = load(name, given.data)
        numbers = table.drop(columns="person").select_dtypes("number").columns
        for budget in 0.5, 1, 4, 10:
            for size in 50, 200, 500, 1000, 2500:
                for _ in range(given.repeats):
                    chosen = rng.permutation(table["person"].unique())[:size]
                    real = table[table["person"].isin(chosen)]
                    model = private(name, budget)
                    forecast = model.forecast(real["person"].nunique(), real.shape[1] - 1)
                    made = model.fit(real).sample(2000)
                    pairs = [(real[c].dropna(), made[c].dropna()) for c in numbers]
                    error = np.mean([ks_2samp(*p).statistic if len(p[1]) else 1 for p in pairs])
                    rows.append([name, budget, size, error, forecast["distribution_error"]])
    found = pd.DataFrame(rows, columns=["set", "epsilon", "people", "ks", "forecast"])
    print(found.pivot_table(["ks", "forecast"], ["set", "epsilon"], "people").round(2).to_string())


def main() -> None:
    parts = {part.__name__: part for part in (epsilon, people)}
    options = parser(__doc__)
    options.add_argument("part", choices=parts)
    options.add_argument("--sets", nargs="+", choices=STUDIES, default=list(STUDIES)[:2])
    options.add_argument("--repeats", type=int, default=4)
    options.add_argument("--rules", action="store_true", help="declare the orders between columns")
    given = options.parse_args()
    if given.quick:
        given.sets, given.repeats = ["trial"], 1
    for category in DataWarning, ResultWarning:  # the same for each of many fits
        warnings.simplefilter("ignore", category)
    parts[given.part](given)


if __name__ == "__main__":
    main()
