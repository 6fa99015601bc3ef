"""Would a study of invented people find what the real one finds? No code is the library's audit's.

python examples/benchmarks/cohort.py --data data              # nhanes_days and icu_hours
python examples/benchmarks/cohort.py --data data --sets trial # a made-up trial, needing no data

Half of the people are fitted, and as many are invented. The errors are means: of a column's
distribution (ks) and missing rate, of its share of variance between people (icc), of correlations
between and within people, of that with the row before (lag), and of the mean at twelve stages
(course). "broken" is the share of rows that break an order between two columns. The rest are AUCs:
of trees that tell invented from held-out people (told), of a model of the outcome that is trained
on invented people (finding), and of telling who was fitted by the nearest invented person (member).

To score another tool, give `score` the two halves from `split(load(...))` and the tool's table.
"""

from dataclasses import dataclass
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer


@dataclass(frozen=True)
class Study:
    """What the columns of a cohort mean. Its people are in the column "person"."""

    time: str
    outcome: str
    constants: list[str]
    orders: list[tuple[str, str]]


STUDIES = {
    "nhanes_days": Study(
        "day",
        "female",
        ["age", "female", "white"],
        [
            ("mvpa_bouts", "mvpa_minutes"),
            ("mvpa_minutes", "wear_minutes"),
            ("sedentary_bouts", "sedentary_minutes"),
            ("sedentary_minutes", "wear_minutes"),
        ],
    ),
    "icu_hours": Study(
        "hour",
        "died",
        ["age", "male", "height", "weight", "icu_type", "died"],
        [("dbp", "map"), ("map", "sbp")],
    ),
    "trial": Study("day", "treated", ["age", "site", "treated"], [("diastolic", "systolic")]),
}
# What a protocol would say of each column, for differential privacy.
FLAG, DAY = [0, 1], (0, 1440)
DOMAINS: dict[str, dict[str, Any]] = {
    "nhanes_days": {"day": (1, 7), "age": (0, 100), "female": FLAG, "white": FLAG}
    | dict.fromkeys(["wear_minutes", "sedentary_minutes", "mvpa_minutes"], DAY)
    | dict.fromkeys(["sedentary_bouts", "mvpa_bouts"], (0, 144)),
    "icu_hours": {"hour": (0, 47), "age": (0, 100), "height": (100, 230), "weight": (20, 300)}
    | {"icu_type": ["cardiac surgery", "coronary", "medical", "surgical"]}
    | {"male": FLAG, "died": FLAG, "gcs": (3, 15), "temp": (30, 43), "fio2": (0.2, 1)}
    | {"hr": (0, 250), "resp": (0, 80), "urine": (0, 3000)}
    | {"sbp": (0, 300), "map": (0, 250), "dbp": (0, 200)},
    "trial": {"day": (0, 730), "age": (18, 100), "site": [*"ABC"], "treated": FLAG}
    | {"systolic": (70, 240), "diastolic": (40, 140), "marker": (0.0, 30.0), "symptoms": (0, 30)},
}


def trial(n_people: int, rng: np.random.Generator, effect: float = 14) -> pd.DataFrame:
    """Make up a trial with visits about every month, missed tests, and drop-out of the sicker.

    In a year, the treatment lowers the systolic pressure by ``effect``.
    """
    age, treated = rng.normal(58, 11, n_people).round(), rng.integers(2, size=n_people)
    site, frail = rng.choice([*"ABC"], n_people, p=[0.5, 0.3, 0.2]), rng.normal(size=n_people)
    visits = (rng.geometric(0.07 * np.exp(0.5 * frail).clip(0, 9)) + 1).clip(max=12)
    who = np.repeat(np.arange(n_people), visits)
    table = pd.DataFrame(
        {"person": who, "age": age[who], "site": site[who], "treated": treated[who]}
    )

    def own() -> np.ndarray:
        return rng.normal(size=n_people)[who]

    def drift() -> np.ndarray:
        shocks = pd.Series(rng.normal(size=len(who)))
        return (shocks + 0.6 * shocks.groupby(who).shift(fill_value=0)).to_numpy()

    waits = pd.Series(7 + rng.gamma(4, 6, len(who)).astype(int)).groupby(who).shift(fill_value=0)
    table["day"] = waits.groupby(who).cumsum()
    years = table["day"].to_numpy() / 365
    pressure = 0.3 * (age[who] - 58) + 7 * frail[who] + 6 * own() + 6 * drift()
    pressure += (4 * own() - effect * treated[who]) * years
    table["systolic"] = (140 + pressure).round()
    table["diastolic"] = (84 + 0.4 * pressure + 5 * own() + 3 * drift()).round()
    marker = np.exp(0.5 * frail[who] + 0.4 * own() + 0.4 * np.exp(0.3 * own()) * drift())
    table["marker"] = np.where(rng.random(len(who)) < 0.15, np.nan, marker.round(2))
    relief = effect / 17.5 * treated[who] * years
    table["symptoms"] = rng.poisson(np.exp(0.3 + 0.5 * frail[who] - relief))
    return table


def load(name: str, folder: Path) -> pd.DataFrame:
    """Return a cohort. Half of the trial's people are 150."""
    if name == "trial":
        return trial(300, np.random.default_rng(0))
    return pd.read_csv(folder / f"{name}.csv.gz")


def split(table: pd.DataFrame, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of a random half of the people, to be fitted, and those held out."""
    shuffled = np.random.default_rng(fold).permutation(table["person"].unique())
    fitted = table["person"].isin(shuffled[: len(shuffled) // 2])
    return table[fitted], table[~fitted]


class Panel:
    """A cohort as floats, in order of time, with text as a flag for each value in ``like``."""

    def __init__(self, table: pd.DataFrame, like: pd.DataFrame, study: Study) -> None:
        table = table.sort_values(["person", study.time]).set_index("person")
        numbers = like.drop(columns="person").select_dtypes(["number", "bool"]).columns
        columns = {(name, None): table[name] for name in numbers}
        for name in like.columns.difference([*numbers, "person"]):
            columns |= {(name, v): table[name] == v for v in sorted(like[name].dropna().unique())}
        names = [name if value is None else f"{name}={value}" for name, value in columns]
        self.all = pd.concat(columns.values(), axis=1, keys=names).astype(float)
        self.fixed = self.all.loc[:, [name in study.constants for name, _ in columns]]
        self.time = self.all[study.time].to_numpy()
        self.rows = self.all.drop(columns=[study.time, *self.fixed])
        each = self.rows.groupby(level=0)
        self.people = pd.concat(
            [
                self.fixed.groupby(level=0).first(),
                each.mean().add_prefix("mean "),
                each.std().add_prefix("spread "),
                (1 - each.count().div(each.size(), axis=0)).add_prefix("missing "),
                each.size().rename("rows"),
            ],
            axis=1,
        )

    def statistics(self, stages: np.ndarray) -> dict[str, Any]:
        ranks = self.rows.rank(pct=True)
        centred = ranks - ranks.groupby(level=0).transform("mean")
        earlier = centred.groupby(level=0).shift()
        by_stage = ranks.groupby(stages.searchsorted(self.time)).mean().reindex(range(len(stages)))
        return {
            "missing": self.all.isna().mean(),
            "icc": 1 - centred.var() / ranks.var(),
            "between": off_diagonal(self.people.corr("spearman")),
            "within": off_diagonal(centred.corr()),
            "lag": centred.reset_index(drop=True).corrwith(earlier.reset_index(drop=True)),
            "course": by_stage * np.sqrt(12),
        }


def off_diagonal(square: pd.DataFrame) -> np.ndarray:
    return square.to_numpy()[np.triu_indices_from(square, 1)]


def ranking() -> list[Any]:
    return [QuantileTransformer(n_quantiles=100), SimpleImputer()]


def score(
    fitted: pd.DataFrame, held_out: pd.DataFrame, invented: pd.DataFrame, study: Study
) -> dict[str, float]:
    """Return every measure of a table that has the real one's columns."""
    real, new, made = (Panel(table, fitted, study) for table in (fitted, held_out, invented))
    distances = [ks_2samp(real.all[c].dropna(), made.all[c].dropna()).statistic for c in real.all]
    found = {"ks": np.mean(distances)}
    stages = np.unique(np.quantile(real.time, np.arange(1, 13) / 12, method="lower"))
    ours = made.statistics(stages)
    for name, theirs in real.statistics(stages).items():
        found[name] = np.nanmean(abs(np.asarray(theirs) - np.nan_to_num(ours[name])))
    found["broken"] = np.mean(sum(made.all[a] > made.all[b] for a, b in study.orders) > 0)

    pooled = pd.concat([made.people, new.people], keys=[0, 1])
    pooled = pooled.iloc[np.random.default_rng(0).permutation(len(pooled))]
    judge = HistGradientBoostingClassifier(max_iter=60, max_depth=4, random_state=0)
    is_real = pooled.index.get_level_values(0)
    found["told"] = cross_val_score(judge, pooled, is_real, cv=3, scoring="roc_auc").mean()

    X, X_new = (panel.people.drop(columns=study.outcome) for panel in (made, new))
    y, y_new = (panel.people[study.outcome] > 0.5 for panel in (made, new))
    model = make_pipeline(*ranking(), LogisticRegression(max_iter=500)).fit(X, y)
    found["finding"] = roc_auc_score(y_new, model.decision_function(X_new))

    suspects = pd.concat([real.people, new.people], keys=[0, 1])
    scale = make_pipeline(*ranking()).fit(suspects).transform
    nearest = pairwise_distances_argmin_min(scale(suspects), scale(made.people))[1]
    return found | {"member": roc_auc_score(suspects.index.get_level_values(0), nearest)}


def main() -> None:
    # Imported here, so that another tool's environment needs neither to call `score`.
    from common import parser

    from invariant_learn import CohortSynthesizer

    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=STUDIES, default=list(STUDIES)[:2])
    options.add_argument("--folds", type=int, default=2)
    given = options.parse_args()
    for name in ["trial"] if given.quick else given.sets:
        table, study, rows = load(name, given.data), STUDIES[name], []
        for fold in range(1 if given.quick else given.folds):
            (fitted, held_out), start = split(table, fold), process_time()
            model = CohortSynthesizer(study.time, group_column="person", random_state=fold)
            invented = model.fit(fitted).sample(model.n_people_)
            ours = {"table": "CohortSynthesizer", "seconds": process_time() - start}
            halves = score(held_out, held_out, fitted, study) | {"member": np.nan}
            rows.append(score(fitted, held_out, invented, study) | ours)
            rows.append(halves | {"table": "other real people"})
        print(f"\n{name}\n{pd.DataFrame(rows).groupby('table').mean().round(3).to_string()}")


if __name__ == "__main__":
    main()
