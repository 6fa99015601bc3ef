"""A leak that is plain to the eye never scores as hidden, whatever form it comes in."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import r2_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

from invariant_learn._probe.attacks import r_squared
from invariant_learn._probe.sample import as_matrix
from invariant_learn.metrics import (
    InvarianceScorer,
    certify_codes,
    invariance_report,
    invariance_score,
)

from ..helpers import small, table

rng = np.random.default_rng(0)
GROUPS, NOISE = np.arange(150) % 3, rng.normal(size=150)
VALUES = pd.Series(10 * GROUPS + rng.random(150) - 8)
TIMES = pd.Timestamp("2024-01-20") + pd.to_timedelta(VALUES, unit="D")
LINEAR = {"attackers": [LogisticRegression(max_iter=500), LinearRegression()]}
DRESSED = {
    "text": VALUES.astype(str),
    "category": VALUES.astype(str).astype("category"),
    "commas and a unit": VALUES.map("{:.5f} kg".format).str.replace(".", ","),
    "dates": TIMES.dt.strftime("%H:%M:%S on %d %B %Y"),
    "file names": [f"{i:04}_{['ash', 'elm', 'fir'][g]}.csv" for i, g in enumerate(GROUPS)],
    "huge integers": 10**18 + (3 * VALUES).astype(np.int64),
    "a fill value": VALUES.mask(np.arange(150) % 50 == 0, 9.97e36),
    "a long tail": np.exp(3 * VALUES + NOISE),
}


@pytest.mark.parametrize("how", DRESSED)
def test_a_leak_is_found_in_any_dress(how):
    assert invariance_score(pd.DataFrame({"value": DRESSED[how]}), GROUPS) < 0.15


def test_text_that_says_nothing_scores_as_hidden():
    assert (
        invariance_score(
            pd.DataFrame({"id": list(map(hex, rng.integers(2**60, size=150)))}), GROUPS
        )
        > 0.75
    )


@pytest.mark.parametrize("leak", ["mean", "spread", "quantity", "sparse", "none"])
def test_one_column_is_found_among_thousands(leak, monkeypatch):
    X, groups = np.random.default_rng(1).normal(size=(150, 1500)), GROUPS % 2
    X[:, 700] = {"spread": NOISE * 100**groups, "none": NOISE}.get(leak, NOISE + 8 * groups)
    if leak == "sparse":
        monkeypatch.setattr("invariant_learn._probe.sample._MAX_DENSE_VALUES", 0)
        X = sparse.csr_array(X * (np.abs(X) > 2.5))
    score = invariance_score(X, X[:, 700] + NOISE[::-1] / 9 if leak == "quantity" else groups)
    assert score > 0.7 if leak == "none" else score < 0.2


def test_a_large_sparse_matrix_stays_sparse_and_shows_its_missing_values():
    X = sparse.random(300, 10_000, density=0.001, format="lil", random_state=0)
    X[:100, 5] = np.nan
    found = as_matrix(X, keep_sparse=True)
    assert sparse.issparse(found)
    assert found[:, -1].sum() == 100
    with pytest.warns(UserWarning, match="may miss one column"):
        assert invariance_score(X, np.arange(300) < 100, attackers=GaussianNB()) < 0.85


@pytest.mark.parametrize(
    "attacker",
    [
        LogisticRegression(class_weight="balanced"),
        GaussianNB(priors=[0.5, 0.5]),
        AdaBoostClassifier(n_estimators=10, random_state=0),
        RidgeClassifier(),
        SVC(),
    ],
    ids=lambda attacker: type(attacker).__name__,
)
def test_any_attacker_finds_a_small_group(attacker):
    rare = np.arange(1500) % 15 == 0
    X = (np.random.default_rng(0).normal(size=1500) + 1.5 * rare)[:, None]
    assert 0.33 < invariance_score(X, rare, attackers=attacker) < 0.58  # at best 0.45
    assert invariance_score(X[::-1], rare, attackers=attacker) > 0.85


def test_a_quantity_read_as_groups_is_scored_as_a_quantity():
    years = np.random.default_rng(0).integers(20, 60, 1200)
    X = np.random.default_rng(1).normal(years, 4)[:, None]
    assert invariance_score(X, years) < 0.15
    with pytest.raises(ValueError, match="groups of under five rows"):
        invariance_score(NOISE[:90, None], years[:90], **LINEAR)
    assert invariance_score(X, years, continuous=True, **LINEAR) < 0.15


def test_a_quantity_scores_one_minus_r2_and_its_order_counts():
    X, split = NOISE[:, None], (np.arange(100), np.arange(100, 150))
    age = 40 + 10 * NOISE + VALUES.to_numpy()
    guess = LinearRegression().fit(X[:100], age[:100]).predict(X[100:])
    found = invariance_score(X, age, cv=iter([split]), **LINEAR)
    assert found == pytest.approx(1 - r2_score(age[100:], guess))
    assert invariance_score(X, np.exp(9 * NOISE)) < 0.15
    assert invariance_score(X, VALUES) > 0.9
    with pytest.raises(ValueError, match="regressors"):
        invariance_score(X, age, attackers=LogisticRegression())


def test_the_interval_of_r2_counts_people_and_not_rows():
    rng, person, covered = np.random.default_rng(0), np.arange(600) // 10, []
    for _ in range(200):
        signal, error = rng.normal(size=(2, 60))[:, person]
        found = r_squared(signal + error, signal, person)
        covered.append(found.low <= 0.5 <= found.high)
    assert np.mean(covered) >= 0.93


def test_one_attribute_does_not_hide_among_the_combinations():
    groups = pd.DataFrame({"sex": np.arange(600) % 2, "site": np.arange(600) // 2 % 9})
    X = np.random.default_rng(0).normal(9 * groups[["sex"]])
    report = invariance_report(X, groups, verbose=False, **LINEAR)
    assert report.score == invariance_score(X, groups, **LINEAR) < 0.05
    assert report.best().accuracy < 0.2
    assert report.best("site, from one row").accuracy < 0.2


def test_missing_values_are_left_out_and_counted():
    person, holed = np.arange(150) % 15, pd.Series(GROUPS).mask(np.arange(150) < 17)
    for measure in (
        lambda: invariance_score(VALUES.to_frame(), holed, **LINEAR),
        lambda: invariance_score(VALUES.to_frame(), VALUES + 0 * holed, **LINEAR),
        lambda: 1 - certify_codes(GROUPS, holed).observed,
    ):
        with pytest.warns(UserWarning, match="17 rows with a missing"):
            assert measure() < 0.01
    attributes = {"kind": holed, "weight": 10.0 * (person % 3) + person / 50 + 0 * holed}
    report = invariance_report(
        VALUES.to_frame(), person, holed, attributes=attributes, continuous="weight", **LINEAR
    )
    assert report.best("kind, on unseen groups").accuracy == 1
    assert report.best("weight, on unseen groups").low > 0.9
    assert "17 rows with a missing 'kind' were left out." in report.notes
    assert "R2 of 0" in repr(report)


@pytest.mark.parametrize("labelled", [True, False])
def test_recordings_are_dealt_so_that_every_fold_has_every_activity(labelled):
    person, activity, trial, _ = np.indices((6, 6, 3, 10)).reshape(4, -1)
    X = np.column_stack([9 * np.eye(6)[activity], np.random.default_rng(0).normal(0.3 * person)])
    options = {"recordings": 3 * activity + trial, "verbose": False, **LINEAR}
    report = invariance_report(X, person, activity if labelled else None, **options)
    assert report.best("other recordings").low > 1 / 6


def test_a_polars_group_column_is_what_is_scored():
    X, y, groups = table()
    frame = pd.DataFrame(X, columns=list("abcde")).assign(user=groups)
    model = small(lambda_=0, group_column="user", max_epochs=1).fit(frame, y)
    scorer, other = InvarianceScorer(**LINEAR), np.arange(240) % 2
    assert scorer(model, pl.from_pandas(frame), groups=other) == scorer(model, frame) < 0.7
