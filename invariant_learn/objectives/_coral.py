"""Deep CORAL (Sun and Saenko 2016), between all pairs of groups."""

from torch import Tensor

from ._base import Batch, Objective


class CORAL(Objective):
    """Match the feature means and covariances of the groups in the batch.

    The penalty is the mean squared difference of the means' entries plus that of the
    covariances' entries, averaged over pairs of groups. It is worked out from products
    between rows, so its cost does not depend on the number of groups.
    """

    stackable = True

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        same = (batch.groups[:, :, None] == batch.groups[:, None, :]).to(features.dtype)
        part = batch.weight / (same * batch.weight[:, None]).sum(2)
        # Differences ignore a common shift, and products of centred rows lose fewer digits.
        features = features - features.mean(1, keepdim=True)
        centred = features - same @ (part[:, :, None] * features)
        width = features.shape[2]
        means = _pair_mean(features @ features.mT, same, part)
        has_covariance = same.sum(2) > 1
        covariances = _pair_mean((centred @ centred.mT).square(), same, part * has_covariance)
        return means / width + covariances / width**2


def _pair_mean(products: Tensor, same: Tensor, part: Tensor) -> Tensor:
    """Return the mean over pairs of groups of the squared distance between their moments."""
    n = part.sum(1).round()
    pairs = part[:, :, None] * part[:, None, :] * (n[:, None, None] * same - 1)
    return 2 * (pairs * products).sum((1, 2)) / (n * (n - 1)).clamp_min(1)
