"""The probe finds what is hidden, and the certificate holds."""

import signal

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from scipy.stats import binom
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from invariant_learn._probe.attacks import balanced_accuracy
from invariant_learn._probe.sample import subsample
from invariant_learn.metrics import certify_codes, fairness_gap, invariance_report, invariance_score

from ..helpers import small, table

rng = np.random.default_rng(0)
NOISE, TWO = rng.normal(size=(600, 3)), rng.integers(2, size=600)
QUICK = {"attackers": {"linear": LogisticRegression()}, "verbose": False}


def beside_noise(*columns):
    return np.column_stack([NOISE[:, 2], *columns])


HIDDEN = {
    "tiny scale": beside_noise(1e-12 * (TWO + 0.1 * NOISE[:, 0])),
    "tiny difference": beside_noise(NOISE[:, 0], NOISE[:, 0] + 1e-4 * TWO),
    "variance": beside_noise(NOISE[:, :2] * (1 + 9 * TWO[:, None])),
    "xor": beside_noise(NOISE[:, 0], np.abs(NOISE[:, 1]) * np.sign(NOISE[:, 0]) * (2 * TWO - 1)),
    "missing values": beside_noise(np.where(TWO, np.nan, NOISE[:, 0])),
    "text": pd.DataFrame({"x": NOISE[:, 0], "phone": np.where(TWO, "old", "new")}),
}


@pytest.mark.parametrize("how", HIDDEN)
def test_a_hidden_group_is_found(how):
    assert invariance_score(HIDDEN[how], TWO) < 0.15


@pytest.mark.parametrize("groups", [TWO, np.arange(600) % 10, np.arange(600) % 10 == 0])
def test_independent_features_score_near_one(groups):
    assert invariance_score(NOISE, groups) > 0.85


def test_a_rare_group_does_not_hide_behind_a_common_one():
    rare = np.arange(600) % 20 == 0
    features = NOISE[:, :1] + 1.5 * rare[:, None]  # the best balanced accuracy is 0.77
    assert 0.3 < invariance_score(features, rare) < 0.6


def test_the_score_is_the_formula_on_the_users_attacker_and_split():
    X, groups = NOISE + np.arange(600)[:, None] % 3, np.arange(600) % 3
    cv = StratifiedShuffleSplit(1, test_size=0.5, random_state=0)
    ((train, test),) = cv.split(X, groups)
    model = LinearSVC().fit((X[train] - X[train].mean(0)) / X[train].std(0), groups[train])
    guessed = model.predict((X[test] - X[train].mean(0)) / X[train].std(0))
    expected = 1 - (balanced_accuracy_score(groups[test], guessed) - 1 / 3) / (2 / 3)
    for splits in (cv, [(train, test)]):
        assert invariance_score(X, groups, attackers=LinearSVC(), cv=splits) == pytest.approx(
            expected
        )


def test_intervals_cover_the_true_accuracy():
    rng, truth, covered = np.random.default_rng(0), np.repeat([0, 1, 2], [100, 40, 10]), []
    for _ in range(300):
        guessed = np.where(rng.random(150) < 0.6, truth, (truth + 1) % 3)
        found = balanced_accuracy(truth, np.eye(3)[guessed], np.arange(150))
        covered.append(found.low <= 0.6 <= found.high)
    assert 0.94 <= np.mean(covered) < 1


def test_subsampling_keeps_small_groups_whole():
    codes = np.repeat([0, 1, 2, 3], [5000, 900, 40, 1])
    assert np.bincount(codes[subsample(codes, 1001, 0)]).tolist() == [480, 480, 40]
    many = np.arange(50_000) % 1000
    assert np.unique(many[subsample(many, 300, 0)], return_counts=True)[1].tolist() == [30] * 10


def test_meaningless_probes_are_errors_that_explain():
    with pytest.raises(ValueError, match="always right"):
        invariance_score(NOISE, np.zeros(600))
    with pytest.raises(ValueError, match="never saw"):
        invariance_score(NOISE, np.arange(600) % 6, cv=GroupKFold(3))


def test_ctrl_c_in_the_mlp_attacker_propagates():
    class Interrupted(MLPClassifier):
        def _backprop(self, *arguments):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        invariance_score(NOISE, TWO, attackers=Interrupted())


def test_a_pipeline_is_probed_before_a_classifier_with_no_transform():
    X, y, groups = table()
    for first, hidden in ((FunctionTransformer(lambda X: X[:, :1]), True), (PCA(3), False)):
        pipeline = make_pipeline(first, LogisticRegression()).fit(X, y)
        score = invariance_score(X, groups, transformer=pipeline, attackers=LogisticRegression())
        assert (score > 0.8) == hidden


def test_the_report_prints_every_attacker_beside_the_baselines(capsys):
    model, (X, y, groups) = small().fit(*table()), table(seed=1)
    report = model.invariance_report(X, groups, y)
    printed = capsys.readouterr().out
    for word in (
        "linear",
        "MLP",
        "neighbours",
        "trees",
        "NLL",
        "chance",
        "label alone",
        "lower bound",
    ):
        assert word in printed
    assert report.score == model.invariance_score(X, groups)
    assert report.best(source="raw input").accuracy > 0.9
    assert report.best(source="raw input").nll < 0.3
    assert report.best(source="label alone").low < 0.25 == report.best().chance
    assert report.entropy == pytest.approx(np.log(4))
    assert set(report.to_frame()["scenario"]) == {
        "one row",
        "10 rows of one group",
        "50 rows of one group",
    }


def test_several_rows_turn_a_faint_leak_into_a_large_one():
    groups = np.arange(1200) % 2
    features = np.random.default_rng(0).normal(0.5 * groups[:, None])
    report = invariance_report(features, groups, rows_per_group=(10, 50, 700), **QUICK)
    found = [
        report.best(s).accuracy for s in ("one row", "10 rows of one group", "50 rows of one group")
    ]
    assert found == pytest.approx([0.6, 0.785, 0.96], abs=0.05)  # Phi(sqrt(n) / 4)
    assert any("Not measured: 700 rows" in note for note in report.notes)


def test_unseen_groups_are_attacked_apart():
    groups = np.arange(600) % 4
    features = NOISE + 5 * np.column_stack([groups == 2, groups == 3, 0 * groups])
    report = invariance_report(features, groups, seen_groups=[0, 1], **QUICK)
    assert report.best("groups seen in fit").accuracy < 0.6
    assert report.best("groups not seen in fit").accuracy > 0.95


def test_remembering_a_recording_or_a_person_does_not_count_across_them():
    rng, person, session = np.random.default_rng(0), np.arange(1200) // 30, np.arange(1200) // 10
    options = QUICK | {"attackers": KNeighborsClassifier(3)}
    features = rng.normal(size=(120, 4))[session] + rng.normal(0, 0.01, (1200, 4))
    report = invariance_report(features, person, recordings=session % 3, **options)
    assert report.best().accuracy > 0.9
    assert report.best("other recordings").accuracy < 0.1

    features = rng.normal(size=(40, 2))[person] + rng.normal(0, 0.01, (1200, 2))
    attributes = {"coin": person % 2, "side": features[::30, 0][person] > 0}
    report = invariance_report(features, person, attributes=attributes, **options)
    assert report.best("coin, on unseen groups").low < 0.5
    assert report.best("side, on unseen groups").low > 0.5


def test_names_stay_text_in_a_notebook():
    html = invariance_report(
        NOISE, TWO, attackers={"<script>": LinearSVC()}, verbose=False
    )._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


@pytest.mark.parametrize(
    ("n_codes", "n_groups", "n_rows"), [(2, 2, 300), (16, 10, 200), (1, 3, 60)]
)
def test_the_certificate_covers_the_best_attacker(n_codes, n_groups, n_rows):
    rng, covered, slack = np.random.default_rng(0), [], []
    joint = rng.dirichlet(np.full(n_codes * n_groups, 1.0))
    best = joint.reshape(n_codes, n_groups).max(1).sum()
    for _ in range(200):
        codes, groups = np.divmod(rng.choice(len(joint), n_rows, p=joint), n_groups)
        bound = certify_codes(codes, groups, confidence=0.9).bound
        covered.append(bound >= best)
        slack.append(bound - best)
    assert np.mean(covered) >= 0.87  # 0.9, less the simulation's own noise
    assert np.mean(slack) < 0.15


def test_the_certificate_is_the_clopper_pearson_limit_of_the_largest_counts():
    found = certify_codes(list("aaaabbbbbb"), [0, 0, 0, 1, 1, 1, 1, 1, 0, 2])
    assert (found.observed, found.chance) == (0.7, 0.5)
    assert binom.cdf(7, 10, found.bound) == pytest.approx(0.05)
    assert certify_codes(NOISE, TWO).bound == 1  # continuous rows certify nothing


@pytest.mark.parametrize("seed", range(5))
def test_gaps_are_fairlearns(seed):
    rng = np.random.default_rng(seed)
    y, predicted = rng.integers(2, size=(2, 200))
    groups, weight = rng.integers(2 + seed, size=200), rng.random(200) if seed % 2 else None
    for constraint, theirs in (
        ("demographic_parity", demographic_parity_difference),
        ("equalized_odds", equalized_odds_difference),
    ):
        ours = fairness_gap(y, predicted, groups, constraint=constraint, sample_weight=weight)
        assert ours == pytest.approx(
            theirs(y, predicted, sensitive_features=groups, sample_weight=weight)
        )


def test_shuffling_only_one_pandas_input_is_refused():
    groups = pd.Series(TWO)
    shuffled = groups.sample(frac=1, random_state=0)
    for measure in (
        lambda: invariance_score(shuffled.to_frame(), groups, attackers=LogisticRegression()),
        lambda: certify_codes(shuffled, groups),
        lambda: fairness_gap(shuffled, shuffled, groups),
    ):
        with pytest.raises(ValueError, match="same index in different orders"):
            measure()


def test_options_that_would_mislead_are_refused():
    with pytest.raises(ValueError, match="not scores"):
        fairness_gap(TWO, 0.1 + 0.5 * TWO, TWO)
    for options in ({"attackers": "linear"}, {"max_rows": 0.5}, {"attributes": ["sex"]}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
            invariance_report(NOISE, TWO, **options)
