"""Other synthesizers under the measures of cohort.py. Run each in an environment of its own.

python examples/benchmarks/cohort_peers.py mostly --data data --sets nhanes_days   # mostlyai-engine
python examples/benchmarks/cohort_peers.py mostly --data data --epsilon 0.5 1 4 10
python examples/benchmarks/cohort_peers.py mst --data data --epsilon 0.5 1 4 10  # smartnoise-synth

MOSTLY AI has one model of the constant columns and one of the rows, and each gets half of epsilon
and of delta. MST and AIM get one row for each person, with every day's values side by side in 12
even bins of the declared range, so they suit only a short, regular study.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
from cohort import DOMAINS, STUDIES, load, score, split

BINS = 12


def mostly(real: pd.DataFrame, name: str, epsilon: float | None) -> pd.DataFrame:
    from mostlyai.engine import TabularARGN
    from mostlyai.engine.domain import DifferentialPrivacyConfig

    study, options = STUDIES[name], {"verbose": 0}
    if epsilon is not None:  # a fifth protects the ranges and categories
        shares = {"max_epsilon": 0.4 * epsilon, "value_protection_epsilon": 0.1 * epsilon}
        noise = max(1.5, 12 / epsilon)  # so that the budget lasts for some epochs
        options["differential_privacy"] = DifferentialPrivacyConfig(
            delta=5e-7, noise_multiplier=noise, **shares
        )
    real = real.sort_values(["person", study.time])
    people = real.groupby("person", as_index=False)[study.constants].first()
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        model = TabularARGN(workspace_dir=first, **options).fit(people[study.constants])
        invented = model.sample(n_samples=len(people)).assign(person=np.arange(len(people)))
        keys = {"tgt_context_key": "person", "ctx_primary_key": "person", "ctx_data": people}
        model = TabularARGN(workspace_dir=second, **keys, **options)
        rows = model.fit(real.drop(columns=study.constants)).sample(ctx_data=invented)
    rows = rows.drop(columns=study.constants, errors="ignore").astype({"person": int})
    return rows.merge(invented, on="person")[real.columns]


def marginals(kind: str, real: pd.DataFrame, name: str, epsilon: float) -> pd.DataFrame:
    from snsynth import Synthesizer
    from snsynth.transform import BinTransformer, TableTransformer

    study, domain, rng = STUDIES[name], DOMAINS[name], np.random.default_rng(0)
    wide = real.drop(columns=study.constants).pivot(index="person", columns=study.time)
    wide = wide.fillna(wide.median())
    columns = [*wide.columns, *((constant, None) for constant in study.constants)]
    wide = np.column_stack([wide, real.groupby("person")[study.constants].first()])
    ranges = [(min(domain[column]), max(domain[column])) for column, _ in columns]
    counts = [min(BINS, high - low + 1) for low, high in ranges]
    steps = [
        BinTransformer(bins=n, lower=a, upper=b) for n, (a, b) in zip(counts, ranges, strict=True)
    ]
    model = Synthesizer.create(kind, epsilon=epsilon, delta=1e-6)
    model.fit(pd.DataFrame(wide).add_prefix("c"), transformer=TableTransformer(steps))
    made = np.array(model.sample(len(wide)), dtype=float)
    made += rng.uniform(-0.5, 0.5, made.shape) * np.ptp(ranges, axis=1) / counts
    made = pd.DataFrame(made.round(), columns=pd.MultiIndex.from_tuples(columns)).rename_axis(
        "person"
    )
    constants = made[study.constants].droplevel(1, axis=1)
    rows = (
        made.drop(columns=study.constants, level=0)
        .stack(future_stack=True)
        .rename_axis(["person", study.time])
    )
    return rows.reset_index().join(constants, on="person")[real.columns]


def main() -> None:
    options = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    options.add_argument("peer", choices=["mostly", "mst", "aim"])
    options.add_argument("--data", type=Path, default=Path("data"))
    options.add_argument("--sets", nargs="+", choices=STUDIES, default=["nhanes_days"])
    options.add_argument("--epsilon", nargs="+", type=float, default=[None])
    given = options.parse_args()
    for name in given.sets:
        fitted, held_out = split(load(name, given.data), 0)
        for epsilon in given.epsilon:
            start = process_time()
            if given.peer == "mostly":
                invented = mostly(fitted, name, epsilon)
            else:
                invented = marginals(given.peer, fitted, name, epsilon)
            found = {"seconds": process_time() - start} | score(
                fitted, held_out, invented, STUDIES[name]
            )
            print(given.peer, name, epsilon, pd.Series(found).round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main()
