"""Fit a regressor's linear head again, on the features of the averaged weights."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import Ridge

from .._training.rows import Rows
from .network import FittedNetwork

_MOST_ROWS, _ROWS_PER_FEATURE = 20_000, 10
_WORTH_IT = 0.9
# Each row's weight in the next least-squares fit, from the size of its error in the last.
_REWEIGHT = {
    "huber": lambda size: 1 / np.maximum(size, 1),
    "absolute_error": lambda size: 1 / np.maximum(size, 1e-2),
}


def refit_head(network: FittedNetwork, rows: Rows) -> None:
    """Replace the head by the best linear one, if that lowers the training loss by a tenth.

    Under a penalty the features keep changing their scale, so the average of the heads can miss
    the average of the encoders badly. A class survives that, and a number does not.
    """
    head, task = network.net.module_.head, network.schema.task
    enough = len(rows) >= _ROWS_PER_FEATURE * head.weight.shape[1]
    if not (network.net.averaging and enough and all(p.requires_grad for p in head.parameters())):
        return
    assert rows.target is not None
    features, index = network.sample_features(rows, _MOST_ROWS)
    target = rows.target.cpu().double().numpy()[index]
    weight = np.ones(len(index)) if rows.weight is None else rows.weight.cpu().numpy()[index]
    before, reweight = network.head_function()(features), _REWEIGHT.get(vars(task)["loss"])
    ridge = Ridge(1e-3 * weight.sum() * max(features.var(0).mean(), 1e-12))
    slopes, offsets = np.empty((features.shape[1], target.shape[1])), np.empty(target.shape[1])
    for i, (truth, guess) in enumerate(zip(target.T, before.T, strict=True)):
        for _ in range(10 if reweight else 1):
            ridge.fit(features, truth, weight * (reweight(abs(truth - guess)) if reweight else 1))
            guess = ridge.predict(features)
        slopes[:, i], offsets[i] = ridge.coef_, ridge.intercept_

    batch: Any = SimpleNamespace(target=torch.tensor(target), label_weight=torch.tensor(weight))
    old, new = task.label_loss()(
        torch.tensor(np.array([before, features @ slopes + offsets])), batch
    )
    if new < _WORTH_IT * old:
        head.weight.data.copy_(torch.tensor(slopes).float())
        head.bias.data.copy_(torch.tensor(offsets).float())
