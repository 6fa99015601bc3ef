"""The probe's MLP: one stack with a member for each split."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import torch
from torch.nn.functional import cross_entropy, mse_loss

from .._training.devices import plain_torch
from .._training.optimizers import FlatRMSprop, set_gradients
from ..backbones._stacked import StackedMLP

_HIDDEN, _BATCH = 128, 256
_RATE, _MOMENTUM = 0.012, 0.8  # found by trial, on 16 features
_EPOCHS, _STEPS = 50, (150, 700)


@plain_torch()
@torch.enable_grad()
def network_answers(
    known: Sequence[np.ndarray],
    truth: Sequence[np.ndarray],
    unknown: Sequence[np.ndarray],
    n_groups: int,
    seed: int,
    device: torch.device,
) -> list[np.ndarray]:
    """Train on each split's standardised rows, and return the answers for its others.

    They are probabilities of ``n_groups`` groups, or with 0 groups the values of a quantity.
    """
    generator, rng = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
    stack = StackedMLP([known[0].shape[1], _HIDDEN, n_groups or 1], generator)
    for parameter in stack.parameters():
        parameter.data = parameter.data.repeat(len(known), 1, 1).to(device)
    rate = _RATE * min(1, (16 / known[0].shape[1]) ** 0.5)  # every weight moves by about as much
    optimizer = FlatRMSprop(list(stack.parameters()), rate)

    target = np.concatenate(truth)
    centre, scale = (0, 1) if n_groups else (target.mean(), target.std() or 1)
    y = torch.as_tensor((target - centre) / scale, dtype=torch.long if n_groups else torch.float32)
    X, y = torch.as_tensor(np.vstack(known, dtype=np.float32)).to(device), y.to(device)
    sizes = np.array([len(rows) for rows in known])
    batch = min(_BATCH, sizes.max())
    steps = int(np.clip(_EPOCHS * sizes.max() / batch, *_STEPS))
    orders = [
        start + np.concatenate([rng.permutation(n) for _ in range(ceil(steps * batch / n))])
        for start, n in zip(sizes.cumsum() - sizes, sizes, strict=True)
    ]
    batches = np.stack([order[: steps * batch].reshape(steps, batch) for order in orders], 1)
    for step, rows in enumerate(torch.as_tensor(batches).flatten(1).to(device)):
        outputs = stack(X.index_select(0, rows).unflatten(0, (len(known), batch))).flatten(0, 1)
        wanted = y.index_select(0, rows)
        loss = cross_entropy(outputs, wanted) if n_groups else mse_loss(outputs[:, 0], wanted)
        set_gradients(optimizer, loss, own_memory=False)
        optimizer.param_groups[0] |= {"lr": rate * (1 - step / steps), "momentum": _MOMENTUM}
        optimizer.step()

    answers = []
    with torch.no_grad():
        for member, rows in enumerate(unknown):
            X = torch.as_tensor(rows.clip(-1e6, 1e6), dtype=torch.float32).to(device)
            outputs = stack(X.expand(len(known), -1, -1))[member]
            found = (outputs.softmax(1) if n_groups else outputs[:, 0]).cpu().numpy()
            answers.append(found if n_groups else found.astype(float) * scale + centre)
    return answers
