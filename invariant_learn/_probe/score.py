"""One number for invariance, and the scorer that gives it to a search."""

from typing import Any

from .._base.scorer import GroupScorer
from .guesses import Attackers
from .report import FEATURES
from .runs import Probe
from .sample import ProbedRows, group_column_of, quantities, read_groups, reusable


def invariance_score(
    X: Any,
    groups: Any = None,
    *,
    transformer: Any = None,
    attackers: Any = None,
    cv: Any = None,
    max_rows: int | None = 10_000,
    random_state: int = 0,
    continuous: Any = "auto",
    n_jobs: int | None = None,
    device: Any = "auto",
) -> float:
    """Return how well features hide the groups: 1 - (accuracy - chance) / (1 - chance).

    The accuracy is the best balanced accuracy of fresh attackers, on standardised features,
    on rows that they did not train on. The score is clipped to [0, 1]. It is an upper
    bound on invariance: a better attacker, or one with more rows, may find more.
    For a continuous attribute it is 1 - R2 of the best regressor. For several attributes it
    is the lowest score among each of them and their combinations.

    Parameters
    ----------
    X : array-like or DataFrame
        The features, or the input of ``transformer``. Use rows that it was not fitted on.
    groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
        If ``transformer`` has a ``group_column`` that X holds, that is used instead. Rows
        where it is missing are left out, with a warning.
    transformer : fitted transformer, pipeline or search, optional
        A pipeline that ends in a classifier with no ``transform`` is probed before it.
    attackers : classifier, or list or dict of classifiers, optional
        In place of the linear, MLP, nearest-neighbour and tree attackers. They are cloned.
        A continuous attribute is attacked by the regressors among them.
    cv : int, splitter or iterable of splits, optional
        The default is three folds, stratified by group.
    max_rows : int or None, default=10_000
        Larger inputs are subsampled: first rows, down to 30 of a group, and then groups.
    random_state : int, default=0
    continuous : "auto", bool, or column names, default="auto"
        Which attributes are quantities. "auto" picks those that ``transformer`` was fitted on
        as such, and numbers that are too varied to be categories.
    n_jobs : int, optional
        Worker processes, over which the splits are shared. The result is the same.
    device : str or torch.device, default="auto"
        Where the MLP trains. "auto" uses CUDA when it is there.

    Returns
    -------
    float

    Examples
    --------
    >>> import numpy as np
    >>> groups = np.arange(60) % 3
    >>> invariance_score(1e-9 * groups[:, None], groups)
    0.0
    """
    cv, groups = reusable(cv), read_groups(X, groups, transformer)
    chosen = quantities(groups, continuous, transformer)
    sample = ProbedRows.draw(X, groups, chosen, transformer, cv, max_rows, random_state)
    probe = Probe({FEATURES: sample.features}, Attackers(attackers, random_state, n_jobs, device))
    return probe.one_row(sample, cv)[0]


class InvarianceScorer(GroupScorer):
    """`invariance_score` as a scorer, for ``scoring={"invariance": InvarianceScorer(), ...}``.

    It gets the groups from the estimator's ``group_column``, or else through metadata routing.
    Each test fold must hold several groups, which rules out ``LeaveOneGroupOut``.

    Parameters
    ----------
    **options
        Keywords for `invariance_score`.
    """

    def __init__(self, **options: Any) -> None:
        self.options = options

    def __call__(self, estimator: Any, X: Any, y: Any = None, *, groups: Any = None) -> float:
        column = group_column_of(X, estimator)  # as in fit: routed groups are then the splitter's
        groups = groups if column is None else column
        return invariance_score(X, groups, transformer=estimator, **self.options)

    def __repr__(self) -> str:
        return f"InvarianceScorer({', '.join(f'{k}={v!r}' for k, v in self.options.items())})"
