"""How often does the audit find a leak in a table that has none?

    python examples/benchmarks/false_alarms.py --studies 600

Each released table is a new study of other people from the same population, so every leak is a
false alarm. Half are audited as invented people, and half as rows under pseudonyms, which adds the
tests of naming. Those rows are independent, as a surrogate table's are.
"""

import argparse
from collections import Counter

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from invariant_learn.metrics import audit_release

N_VISITS = 4


def study(
    rng: np.random.Generator, n_people: int, width: int, shuffled: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table of visits with 2, 4 or 6 columns, and each row's person."""
    person, visit = np.divmod(np.arange(n_people * N_VISITS), N_VISITS)
    columns = {
        "visit": visit,
        "sbp": (rng.normal(130, 15, n_people)[person] + rng.normal(0, 8, len(person))).round(),
        "arm": rng.choice(["a", "b"], n_people)[person],
        "event": rng.choice(["none", "ache"], len(person)),
        "age": rng.integers(20, 80, n_people)[person],
        "weight": (rng.normal(70, 9, n_people)[person] + rng.normal(size=len(person))).round(1),
    }
    table = pd.DataFrame(columns).iloc[:, :width]
    return table.sample(frac=1, random_state=rng, ignore_index=True) if shuffled else table, person


def leaks(seed: int) -> list[str]:
    rng = np.random.default_rng(seed)
    n_people, width, of_rows = rng.choice([12, 30, 100, 300]), rng.choice([2, 4, 6]), seed % 2 == 1
    real, person = study(rng, n_people, width, shuffled=False)

    def remake(rows: np.ndarray) -> tuple[pd.DataFrame, None, np.ndarray]:
        table, pseudonyms = study(rng, len(np.unique(person[rows])), width, of_rows)
        return table, None, pseudonyms

    released, _, pseudonyms = remake(np.arange(len(real)))
    options = {"time_column": "visit"}
    if of_rows:
        owners = rng.permutation(n_people)[pseudonyms]
        order = rng.permutation(len(released))
        options, pseudonyms = {"released_groups": owners[order]}, pseudonyms[order]
    audit = audit_release(
        real,
        released,
        None,
        person,
        pseudonyms=pseudonyms,
        synthetic=True,
        remake=remake,
        random_state=seed,
        **options,
    )
    return [finding.test for finding in audit.leaks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    alarms = Parallel(args.jobs)(delayed(leaks)(seed) for seed in range(args.studies))
    print(f"{sum(map(bool, alarms))} of {len(alarms)} sound releases had a false alarm.")
    print(Counter(test for tests in alarms for test in tests))


if __name__ == "__main__":
    main()
