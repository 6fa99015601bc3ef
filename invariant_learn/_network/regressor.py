"""The regressors: the same methods with a regression task."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from .._base.sklearn_api import one_of
from .._data.tables import as_array
from ..objectives._regression import LOSSES, FadingAFL, FadingAPM
from .base import NetworkEstimator
from .docstrings import documented
from .export import Exportable
from .head import refit_head
from .methods import AFLMethod, APMMethod, method
from .parameters import ATTRIBUTE_CONSTRAINTS
from .reading import PartialFit, read_data
from .regression import Regression, warn_if_groups_explain_the_target
from .staging import StagedFit, stage


@documented
@dataclass(eq=False, repr=False)
class InvariantRegressor(MultiOutputMixin, RegressorMixin, Exportable, NetworkEstimator):
    """The base class of the regressors. Subclass it and define ``make_objective``.

    The objective gets a `invariant_learn.objectives.RegressionBatch`, whose ``y`` is a quantile
    bin of the targets. So a penalty that was written for a classifier works as it is.

    Parameters
    ----------
    <regressor_lambda_>
    <regressor_ending>
    """

    lambda_: float = 0.5
    _: KW_ONLY
    loss: str = "squared_error"
    continuous: Any = "auto"
    attribute_weights: Any = None

    __metadata_request__partial_fit: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = (
        NetworkEstimator._parameter_constraints
        | ATTRIBUTE_CONSTRAINTS
        | {"loss": [one_of(*LOSSES)]}
    )

    def _stage(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, piece: PartialFit | None = None
    ) -> StagedFit:
        given, read = (X, y, groups, sample_weight), partial(Regression.read, self.loss)
        data, earlier = read_data(self, given, read, self.lambda_ != 0, piece)
        if self.lambda_ > 0 and not (piece and earlier):
            warn_if_groups_explain_the_target(data)
        return stage(self, data, earlier, piece is not None, refit_head)

    def partial_fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, all_groups: Any = None
    ) -> Self:
        """Train for one epoch on a piece of the data.

        The scaling of X and y, categories and bins are learned from the first piece, so make it
        a fair sample.

        Parameters
        ----------
        X, y, groups, sample_weight
            As for ``fit``.
        all_groups : array-like
            Every group that will ever come. Required at the first call, except for continuous
            attributes.

        Returns
        -------
        self
        """
        self._stage(X, y, groups, sample_weight, PartialFit(all_groups)).run()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's prediction, in the shape and units of y. No groups are needed."""
        check_is_fitted(self)
        outputs, task = self._network.output_function(), self._network.schema.task
        return self._network.map(lambda rows: task.predict(outputs(rows)), X, np.float64)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R2 on these rows, as the mean over the targets."""
        check_is_fitted(self)
        task: Any = self._network.schema.task
        return super().score(X, as_array(task.in_order(y)), as_array(sample_weight))


@method
class APMRegressor(APMMethod, InvariantRegressor):
    """Attribute perception matching, for a numeric target. See `APMClassifier`.

    With ``conditional=True``, rows are matched within quantile bins of the target.

    Parameters
    ----------
    <regressor_lambda_>
    <matching>
    <perception>
    <kappa>
    <discriminator>
    <regressor_ending>

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> user, effort = rng.integers(4, size=500), rng.normal(size=500)
    >>> X = np.column_stack([effort, user + rng.normal(size=500)])
    >>> model = APMRegressor(max_epochs=30, random_state=0).fit(X, 80 + 15 * effort, groups=user)
    >>> model.score(X, 80 + 15 * effort) > 0.95
    True
    """

    _objective_class: ClassVar = FadingAPM


@method
class AFLRegressor(AFLMethod, InvariantRegressor):
    """Adversarial feature learning, for a numeric target. See `AFLClassifier`.

    Parameters
    ----------
    <regressor_lambda_>
    <kappa>
    <discriminator>
    <regressor_ending>
    """

    _objective_class: ClassVar = FadingAFL
