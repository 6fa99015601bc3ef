"""Does a deposit show who took part, to somebody who knows every other participant?

    python examples/benchmarks/insider.py

Invented people are chosen to match the study's sums, and this attacker aims at just that. For a
suspect, they take the other participants' mean of each column at each visit, and ask whether the
deposit's means have moved from there towards the suspect. Each of five deposits is made from a
random two thirds of a study. The figure is the AUC: 0.5 is a guess, and 1 is always right.
"""

import numpy as np
import pandas as pd
from common import parser
from conclusions import STUDIES
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score

from invariant_learn import CohortSynthesizer


def by_visit(table: pd.DataFrame, time: str) -> pd.DataFrame:
    """Return a row for each person, with a column for each variable at each visit."""
    return pd.get_dummies(table.set_index(["person", time]), dtype=float).unstack()


def attack(study: pd.DataFrame, time: str, seed: int) -> float:
    people = by_visit(study, time)
    people = people.loc[:, people.std() > 0]
    centre, spread = people.mean(), people.std()
    inside = np.random.default_rng(seed).permutation(len(people)) < 2 * len(people) / 3
    model = CohortSynthesizer(time, group_column="person", random_state=seed)
    model.fit(study[study["person"].isin(people.index[inside])])
    deposit = by_visit(model.sample(inside.sum(), random_state=seed), time)
    suspects, invented = (
        ((table.reindex(columns=people.columns) - centre) / spread).fillna(0).to_numpy()
        for table in (people, deposit)
    )
    n_others = inside.sum() - inside
    others = (suspects[inside].sum(0) - suspects * inside[:, None]) / n_others[:, None]
    towards = (suspects - others) @ LedoitWolf().fit(suspects).precision_
    moved = ((invented.mean(0) - others) * towards).sum(1)
    return roc_auc_score(inside, moved / ((suspects - others) * towards).sum(1))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=list(STUDIES))
    args = options.parse_args()
    for name in args.sets:
        study = pd.read_csv(args.data / "studies" / f"{name}.csv")
        seeds = range(1 if args.quick else 5)
        auc = np.mean([attack(study, STUDIES[name][0], seed) for seed in seeds])
        print(f"{name}, {study['person'].nunique()} people: {auc:.2f}", flush=True)


if __name__ == "__main__":
    main()
