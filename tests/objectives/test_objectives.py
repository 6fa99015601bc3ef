"""Each objective against a slow, obvious version of its mathematics."""

import copy
from itertools import combinations, product

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from invariant_learn._training.model import Model
from invariant_learn._training.net import Net
from invariant_learn._training.optimizers import FlatRMSprop
from invariant_learn.backbones._encoders import StackedLinear, TableEncoder
from invariant_learn.objectives import Batch, Setup
from invariant_learn.objectives._apm import _DECODER_WEIGHT, AM, APM, Reconstruction
from invariant_learn.objectives._baselines import AFL, CORAL, CrossGrad, RevGrad
from invariant_learn.objectives._rates import RateMatching

WIDTH, CLASSES, GROUPS, LAMBDA = 4, 3, 4, 0.7
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def setup(seed=0):
    rng = torch.Generator().manual_seed(seed)
    encoder = lambda: TableEncoder([WIDTH, 6, WIDTH], rng, False)  # noqa: E731
    return Setup(LAMBDA, (WIDTH,), WIDTH, CLASSES, GROUPS, rng, encoder)


def draw(rng, n):
    """Label 2 occurs in group 0 alone, and label 1 never in group 3."""
    y, groups = (torch.randint(k, (1, n), generator=rng) for k in (CLASSES, GROUPS))
    groups[(y == 2) | ((y == 1) & (groups == 3))] = 0
    weight = (torch.rand(1, n, generator=rng) + 0.5) / n
    return Batch(torch.randn(1, n, WIDTH, generator=rng), y, groups, weight, weight)


def model_with(kind, **settings):
    given = setup()
    head = StackedLinear(WIDTH, CLASSES, given.generator)
    return Model(given.make_encoder(), head, kind(given, **settings)), draw(given.generator, 20)


def mean_loss(logits, target, batch):
    return (F.cross_entropy(logits[0], target[0], reduction="none") * batch.weight[0]).sum()


def cell_means(values, batch, conditional):
    labels = batch.y[0] * conditional
    means = {}
    for cell in product(range(CLASSES), range(GROUPS)):
        weight = batch.weight[0] * (labels == cell[0]) * (batch.groups[0] == cell[1])
        if weight.any():
            means[cell] = weight @ values[0].detach() / weight.sum()
    return means


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("conditional", [True, False])
@pytest.mark.parametrize("variant", [*product(["kl", "l2"], ["output", "hidden"]), ("l2", "AM")])
def test_matching_has_the_gradient_of_the_mean_over_other_groups(variant, conditional, seed):
    (distance, perception), given, gamma = variant, setup(seed), 0.6
    if perception == "AM":
        objective, perceive = AM(given, gamma=gamma, conditional=conditional), lambda z: z
    else:
        choices = {"distance": distance, "perception": perception, "hidden": (5,)}
        objective = APM(given, gamma=gamma, conditional=conditional, **choices)
        first, last = objective.adversary.layers
        perceive = lambda z: last(first(z).relu()) if perception == "output" else first(z).relu()  # noqa: E731
    whole = draw(given.generator, 300)
    halves = [Batch(*(field[:, i::2] for field in whole)) for i in (0, 1)]
    objective.start((half.X, half) for half in halves)
    centroids = cell_means(perceive(whole.X), whole, conditional)

    for _ in range(5):
        batch = draw(given.generator, 9)
        z = batch.X.requires_grad_()
        seen, slow = perceive(z), 0
        for cell, mean in cell_means(seen, batch, conditional).items():
            centroids[cell] = gamma * centroids[cell] + (1 - gamma) * mean
        rows = zip(seen[0], batch.y[0] * conditional, batch.groups[0], batch.weight[0], strict=True)
        for row, label, group, weight in rows:
            others = [c for (y, g), c in centroids.items() if y == label and g != group]
            for centroid in others:
                kl = (centroid.softmax(0) * (centroid.log_softmax(0) - row.log_softmax(0))).sum()
                slow += (
                    weight
                    / len(others)
                    * (kl if distance == "kl" else (row - centroid).square().sum())
                )
        fast = objective.penalty(z, batch).sum()
        assert_close(torch.autograd.grad(fast, z), torch.autograd.grad(slow, z), **CLOSE)


@pytest.mark.parametrize("seed", range(5))
def test_coral_is_the_mean_over_pairs_of_groups(seed):
    given = setup(seed)
    batch = draw(given.generator, 12)
    z, means, covariances = batch.X[0], [], []
    for group in batch.groups.unique():
        own = batch.groups[0] == group
        weight = batch.weight[0, own]
        means.append(weight @ z[own] / weight.sum())
        if own.sum() > 1:
            covariances.append(torch.cov(z[own].T, aweights=weight, correction=0))
    slow = sum(
        torch.stack([(a - b).square().mean() for a, b in combinations(moments, 2)]).mean()
        for moments in (means, covariances)
    )
    assert_close(CORAL(given).penalty(batch.X + 100, batch)[0], slow, rtol=1e-3, atol=1e-4)


def descend(loss, parameters):
    parameters = list(parameters)
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True)
    return [(p, p.detach() - 0.1 * g) for p, g in zip(parameters, gradients, strict=True)]


def apply(*updates):
    for parameter, value in (pair for update in updates for pair in update):
        parameter.data = value


def assert_step_gives(model, batch, expected):
    Net(model, optimizer="sgd", lr=0.1).initialize().train_step(batch)
    assert_close(list(model.parameters()), list(expected.parameters()), **CLOSE)


def network(model):
    return [*model.encoder.parameters(), *model.head.parameters()]


@pytest.mark.parametrize("kappa", [1, 3])
def test_afl_alternates_and_its_penalty_never_changes_the_discriminator(kappa):
    model, batch = model_with(AFL, kappa=kappa)
    slow = copy.deepcopy(model)
    discriminator = slow.objective.adversary
    for _ in range(kappa):
        loss = mean_loss(discriminator(slow.encoder(batch.X)), batch.groups, batch)
        apply(descend(loss, discriminator.parameters()))
    fooled = mean_loss(discriminator(slow.encoder(batch.X)), batch.groups, batch)
    apply(descend(mean_loss(slow(batch.X), batch.y, batch) - LAMBDA * fooled, network(slow)))
    assert_step_gives(model, batch, slow)


def test_revgrad_updates_both_players_at_once():
    model, batch = model_with(RevGrad)
    slow = copy.deepcopy(model)
    group = mean_loss(slow.objective.discriminator(slow.encoder(batch.X)), batch.groups, batch)
    ours = mean_loss(slow(batch.X), batch.y, batch) - LAMBDA * group
    apply(descend(group, slow.objective.parameters()), descend(ours, network(slow)))
    assert_step_gives(model, batch, slow)


def test_crossgrad_trains_each_network_on_inputs_moved_by_the_other():
    model, batch = model_with(CrossGrad, alpha=0.3, epsilon=2.0)
    slow = copy.deepcopy(model)
    other = slow.objective.group_network

    def moved(net, target):
        X = batch.X.clone().requires_grad_()
        loss = F.cross_entropy(net(X)[0], target[0], reduction="sum")
        return batch.X + 2.0 * torch.autograd.grad(loss, X)[0]

    def mixed(net, target, X, weight):
        return 0.7 * mean_loss(net(batch.X), target, batch) + weight * mean_loss(
            net(X), target, batch
        )

    label = mixed(slow, batch.y, moved(other, batch.groups), 0.3 * LAMBDA)
    group = mixed(other, batch.groups, moved(slow, batch.y), 0.3)
    apply(descend(label, network(slow)), descend(group, other.parameters()))
    assert_step_gives(model, batch, slow)


@pytest.mark.parametrize("conditional", [True, False])
def test_rate_matching_descends_the_variance_of_the_groups_rates(conditional):
    given = setup()
    objective, batch = (
        RateMatching(given, conditional=conditional, gamma=0),
        draw(given.generator, 60),
    )
    logits = batch.X[:, :, :CLASSES].clone().requires_grad_()
    objective.start([(batch.X, batch)])
    objective.losses(None, batch.X, logits, batch)  # the rates are now those of this batch
    fast = objective.losses(None, batch.X, logits, batch)["penalty"].sum()

    soft = logits[0].softmax(1)
    predicted, slow = F.one_hot(soft.argmax(1), CLASSES) + soft - soft.detach(), 0
    for label, group in cell_means(logits, batch, conditional):
        stratum = batch.weight[0] * (batch.y[0] * conditional == label)
        cell = stratum * (batch.groups[0] == group)
        difference = cell @ predicted / cell.sum() - stratum @ predicted / stratum.sum()
        slow += cell.sum() * difference.square().sum() / 2
    assert_close(torch.autograd.grad(fast, logits), torch.autograd.grad(slow, logits), **CLOSE)


def test_reconstruction_adds_the_error_of_a_decoder_that_knows_the_group():
    model, batch = model_with(Reconstruction)
    z = model.encoder(batch.X)
    model.objective.start([(z, batch)])
    losses = model.objective.losses(model, z, model.head(z), batch)
    rebuilt = model.objective.decoder(torch.cat([z, F.one_hot(batch.groups, GROUPS)], 2))
    error = batch.weight[0] @ (rebuilt - batch.X)[0].square().mean(1)
    expected = losses["label_loss"] + LAMBDA * losses["penalty"] + _DECODER_WEIGHT * error
    assert_close(losses["train_loss"], expected)


def test_flat_rmsprop_is_rmsprop():
    rng = torch.Generator().manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape, generator=rng)) for shape in ((2, 3), (5,))]
    theirs = copy.deepcopy(ours)
    optimizers = FlatRMSprop(ours, 0.01), torch.optim.RMSprop(theirs, 0.01, alpha=0.9)
    for _ in range(20):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn(a.shape, generator=rng)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs)
