"""The adapter's mathematics against slow, obvious versions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from invariant_learn._adapter import evidence
from invariant_learn._adapter.calibration import Weighting, fit_weights
from invariant_learn._adapter.episodes import _other_session
from invariant_learn._adapter.evidence import SHARE, Posterior, Support
from invariant_learn._adapter.population import Points, Population

from .adapter_helpers import people

X, NAMES, WHO = people()
Y = np.unique(NAMES, return_inverse=True)[1]
POPULATION = Population.fit(X, Y, WHO)
POINTS, LABELS = POPULATION.project(X[:7]), Y[:7]


def conditional_log_density(covariance, centred):
    """Return the log-density of the last row given the others, less the constant in 2 pi."""
    width, values = centred.shape[1], centred.ravel()
    joint = multivariate_normal(cov=covariance).logpdf(values)
    others = multivariate_normal(cov=covariance[:-width, :-width]).logpdf(values[:-width])
    return joint - others + width / 2 * np.log(2 * np.pi)


@pytest.mark.parametrize("k", range(4))
def test_densities_are_those_of_the_joint_gaussian(k):
    p, classes = POPULATION, np.append(LABELS[:-1], k)
    centred, same = POINTS - p.means[classes], classes[:, None] == classes
    known = np.eye(4)[classes[:-1]]
    counts, sums = known.sum(0)[:, None, None], (known.T @ centred[:-1])[:, None]
    last = POINTS[-1:] - p.means[:, None]

    covariance = np.kron(np.ones((7, 7)), np.diag(p.offset_variance)) + np.eye(7 * 8)
    covariance += np.kron(same, np.diag(p.shift_variance))
    expected = conditional_log_density(covariance, centred)
    assert p.pooled(last, counts, sums)[0, k] == pytest.approx(expected, rel=1e-4)

    back = np.linalg.inv(p.class_axes[k].astype(float))
    covariance = np.kron(same, back.T * p.class_variance[k] @ back)
    expected = conditional_log_density(covariance + np.kron(np.eye(7), back.T @ back), centred)
    found = p.separate(last @ p.class_axes, counts, sums @ p.class_axes)[0, k]
    assert found == pytest.approx(expected, rel=1e-4)


def test_the_variances_that_made_the_data_are_found():
    X, names, who = people(n_people=150, n_rows=120)
    p = Population.fit(X, np.unique(names, return_inverse=True)[1], who)
    assert p.offset_variance.mean() == pytest.approx(1.6**2, rel=0.15)
    assert p.shift_variance.mean() == pytest.approx(0.6**2, rel=0.25)


def test_a_row_of_the_sample_does_not_confirm_itself():
    rng = np.random.default_rng(0)
    rows = Points(POINTS, rng.dirichlet(np.ones(4), 7), np.full(7, -1))
    scores = rng.normal(size=(7, 4))
    within = Posterior(Support(POPULATION, rows), scores).evidence(rows[:1])
    without = Posterior(Support(POPULATION, rows[1:]), scores[1:]).evidence(rows[:1])
    # The two last kinds have passed through the neighbours, which did hear of the row.
    np.testing.assert_allclose(within[..., :-2], without[..., :-2], atol=1e-4)


def test_diffusion_reaches_the_solution_of_its_equations():
    rng = np.random.default_rng(0)
    places, values, hold = rng.normal(size=(30, 2)), rng.normal(size=(30, 3)), np.full(30, 2.0)
    links = evidence.neighbour_graph(places, places, np.arange(30))
    graph = (links + links.T).toarray()
    assert not graph.diagonal().any()
    expected = np.linalg.solve(np.diag(graph.sum(1) + hold) - graph, hold[:, None] * values)
    np.testing.assert_allclose(evidence.diffuse(links + links.T, values, hold), expected, atol=0.01)


def test_of_two_clusters_that_claim_a_class_the_weaker_yields():
    places = np.repeat([[0.0], [9.0]], 20, axis=0) + np.linspace(0, 0.1, 40)[:, None]
    log_beliefs = np.log(np.repeat([[0.99, 0.01], [0.6, 0.4]], 20, axis=0))
    scores = log_beliefs - evidence.Clusterings.around(places, 2).competition(log_beliefs)
    assert scores.argmax(1).tolist() == [0] * 20 + [1] * 20


def test_later_rows_are_rehearsed_across_recordings():
    rng, recording = np.random.default_rng(0), np.arange(80) % 2
    points = rng.normal(size=(80, 8)) + 3 * recording[:, None]
    aside = _other_session(Points(points, np.ones((80, 1)), np.zeros(80)), rng)
    assert len(set(recording[aside])) == len(set(recording[~aside])) == 1


def draw_and_fit(true, mixes):
    rng = np.random.default_rng(0)
    designs = [rng.normal(size=(12_000, 2 + i, true.shape[1])) for i in range(len(mixes))]
    proba = [softmax(d @ (mix @ true), axis=1) for d, mix in zip(designs, mixes, strict=True)]
    labels = [rng.multinomial(1, p).argmax(1) for p in proba]
    return fit_weights(designs, labels, mixes, np.ones(len(true)))


def test_the_weights_that_drew_the_labels_are_found():
    true, mixes = (
        np.array([[0.5, -1.0, 0.8], [1.0, 0.0, 0.2]]),
        np.array([[1, 0], [0.3, 0.7], [0, 1]]),
    )
    np.testing.assert_allclose(draw_and_fit(true, mixes), true, atol=0.1)


def test_a_common_class_is_never_held_against_a_row():
    [weights] = draw_and_fit(np.full((1, SHARE + 1), -0.5), np.ones((1, 1)))
    assert weights[SHARE] == 0
    assert (weights[:SHARE] < -0.3).all()


def test_a_case_is_trusted_only_if_no_mix_of_classes_lost():
    hits = np.tile([1000, 800, 830], (3, 2, 2, 1))
    hits[0, 0, :, 2] = 790
    hits[1, 1, :, 2] = 780, 900
    hits[2, 0] = 0
    weighting = Weighting(np.ones(3), np.ones((2, 7, 9)), 1.0, hits, chance=0.25, by_case=True)
    assert weighting.trusted.tolist() == [[False, True], [True, False], [True, True]]
    assert replace(weighting, by_case=False).trusted.all()
    assert not replace(weighting, chance=0.9).trusted.any()
    assert not replace(weighting, hits=hits[..., [0, 1, 1]]).trusted.any()
