"""Callbacks to pass as ``callbacks=``, beside skorch's own."""

from typing import Any

from skorch.callbacks import Callback

from .metrics import invariance_report

__all__ = ["LeakMonitor"]


class LeakMonitor(Callback):
    """Probe the features with fresh attackers as training goes on.

    It adds ``leak`` (the best balanced accuracy) and ``leak_chance`` to ``history_``, in the
    first and last epoch and in every ``every``-th. It is a parameter of the estimator, so a
    saved model holds its rows: ``set_params(callbacks=None)`` before you share one.

    Parameters
    ----------
    X, groups : array-like
        Rows that ``fit`` does not get, in the form that it gets them.
    every : int, default=10
    options : dict, optional
        Keywords for `invariant_learn.metrics.invariance_score`.
    """

    def __init__(
        self, X: Any, groups: Any, every: int = 10, options: dict[str, Any] | None = None
    ) -> None:
        self.X, self.groups, self.every, self.options = X, groups, every, options

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        if not self.every >= 1:
            raise ValueError(f"LeakMonitor's every must be at least 1, got {self.every}.")
        self.last_epoch_ = len(net.history) + net.max_epochs

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = len(net.history)
        if epoch in (1, self.last_epoch_) or epoch % self.every == 0:
            options: dict[str, Any] = {
                "rows_per_group": (),
                "verbose": False,
                **(self.options or {}),
            }
            best = invariance_report(net.encode(self.X), self.groups, **options).best()
            net.history.record("leak", best.accuracy)
            net.history.record("leak_chance", best.chance)
