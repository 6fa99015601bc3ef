"""How an estimator fits: read the inputs, build a net, train it, and commit the result."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import validate_data

from .._inputs import targets
from .._inputs.preprocessing import Preprocessor
from .._inputs.tables import Table, as_table
from .._training.devices import choose_device, seeded
from .._training.model import Model
from .._training.net import Net
from .._training.rows import Rows, Schedule, chunk_rows
from .._training.stack import Job
from .._training.state import export_state, import_state
from ..backbones._encoders import Encoder, TableEncoder, make_encoder
from ..backbones._stacked import StackedLinear
from ..objectives import Objective, Setup
from ..objectives._base import Plain
from . import fingerprints
from .data import Data, auto_epochs
from .inference import feature_function, linear_function, map_rows
from .parameters import Parameters, draw_seed, layer_sizes


@dataclass(frozen=True)
class Piece:
    """What ``partial_fit`` declares about the data beyond the piece that it was given."""

    classes: Any
    groups: Any


class Training(Parameters):
    """The steps of a fit. A search calls ``_prepare`` and ``_finish`` around a stack."""

    net_: Net
    classes_: np.ndarray
    groups_: np.ndarray
    _preprocessor: Preprocessor
    _fitted_with: dict[str, Any]
    _seed: int
    _fingerprints: tuple[Sequence[int], int] = ((), 0)
    # Whether `_train` is one run of its job, which a stack can do in its place.
    _trains_once: ClassVar[bool] = True

    def make_objective(self, setup: Setup) -> Objective:
        """Return a new objective for a fit. This is the one method that a new method defines."""
        raise NotImplementedError(f"{type(self).__name__} must define make_objective(setup).")

    def _penalty_weight(self) -> float:
        raise NotImplementedError

    def _needs_groups(self) -> bool:
        return self._penalty_weight() > 0

    def __sklearn_is_fitted__(self) -> bool:
        return "net_" in vars(self)  # lambda_ looks like a fitted attribute

    def _shallow_copy(self, **changes: Any) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self) | changes)
        return twin

    def _as_fitted(self) -> Self:
        """Return a view with the parameters of the last fit, whatever was set since."""
        return self._shallow_copy(**self._fitted_with, callbacks=None)

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """Give a copy to fit, and take over its state only if the block succeeds."""
        draft = self._shallow_copy()
        yield draft
        self.__dict__.clear()
        self.__dict__.update(vars(draft))

    def _separate(self, X: Any, groups: Any, reset: bool = False) -> tuple[Table, Any]:
        """Return the checked feature columns, and the groups from wherever they are."""
        X = as_table(X)
        names = (self if reset else self._as_fitted())._group_columns()
        present = [name for name in names if isinstance(X, pd.DataFrame) and name in X.columns]
        if reset and present != names:
            have = list(X.columns[:20]) if isinstance(X, pd.DataFrame) else "no column names"
            raise ValueError(
                f"group_column={self.group_column!r} is not in X, which has {have}. Pass a "
                "DataFrame with that column; in a Pipeline, keep it with "
                "set_output(transform='pandas')."
            )
        if present:
            if present == names and (reset or groups is None):
                groups = X[names]
            X = as_table(X.drop(columns=present))
        validate_data(self, X, skip_check_array=True, reset=reset)
        if not reset and X.shape[1:] != self._preprocessor.input_shape:
            raise ValueError(
                f"X has rows of shape {X.shape[1:]}, but {type(self).__name__} was fitted on "
                f"rows of shape {self._preprocessor.input_shape}."
            )
        return X, groups

    def _read_labels(self, y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return targets.encode_labels(y, n_rows)

    def _read(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, resume: bool, piece: Piece | None
    ) -> Data:
        targets.warn_if_misaligned(X, y, groups, sample_weight)
        X, column = self._separate(X, None, reset=not resume)
        if column is not None and groups is not None:
            self._warn_if_ignored(groups, column)
        groups = groups if column is None else column
        n_rows = X.shape[0]
        y_codes, classes = self._read_labels(y, n_rows)
        weight = targets.check_weights(sample_weight, n_rows)
        if piece and not self._needs_groups() and not len(self.groups_ if resume else piece.groups):
            groups = None  # a plain network that was told of no groups has no use for them
        if groups is not None:
            codes, found = targets.encode_groups(groups, n_rows, check=not (piece or resume))
            targets.warn_if_group_is_a_column(X, groups)
        elif self._needs_groups():
            raise ValueError(targets.MISSING_GROUPS.format(name=type(self).__name__))
        else:
            codes, found = np.zeros(n_rows, dtype=np.int32), np.empty(0)

        if not resume:
            self.classes_, self.groups_ = (
                (piece.classes, piece.groups) if piece else (classes, found)
            )
        elif not len(self.groups_):  # a plain network that now goes on with a penalty
            self.groups_ = found
        if piece or resume:
            y_codes = targets.recode(y_codes, classes, self.classes_, "y")
            if len(found):
                codes = targets.recode(codes, found, self.groups_, "groups")
        self._check_variety(y_codes, codes, weight, partial=piece is not None)
        return Data(X, y_codes, codes, weight)

    def _warn_if_ignored(self, groups: Any, column: pd.DataFrame) -> None:
        codes = (targets.encode_groups(g, len(column), check=False)[0] for g in (groups, column))
        if not np.array_equal(*(pd.factorize(each)[0] for each in codes)):
            warnings.warn(
                f"groups differs from group_column={self.group_column!r}, and only the column is "
                "removed. If groups is meant for a splitter, call set_fit_request(groups=False).",
                stacklevel=2,
            )

    def _check_variety(
        self, y: np.ndarray, groups: np.ndarray, weight: np.ndarray | None, partial: bool
    ) -> None:
        if len(y) == 1 and not partial:
            raise ValueError("X holds one sample. Pass the rows of several groups and labels.")
        if self._needs_groups() and np.count_nonzero(np.bincount(groups, weight)) < 2:
            problem = "The rows hold one group, so there is no difference between groups to remove."
            if not partial or len(self.groups_) < 2:
                raise ValueError(f"{problem} Pass rows of at least two groups.")
            warnings.warn(f"{problem} Mix the groups in each piece.", stacklevel=2)

    def _class_weights(self, data: Data, rows: np.ndarray | None) -> np.ndarray:
        return np.ones(len(self.classes_))

    def _bounded_features(self) -> bool:
        return False

    def _inspect(self, data: Data) -> None:
        """Keep what is needed of the input itself, once the preprocessor is fitted."""

    def _label_function(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function from features to positions in ``classes_``."""
        head = linear_function(self.net_.module_.head.plain())
        return lambda features: head(features).argmax(1)

    def _make_encoder(self, generator: torch.Generator) -> Encoder:
        hidden = layer_sizes(self.hidden_layer_sizes, "hidden_layer_sizes")
        shape = self._preprocessor.shape
        width, bounded = int(self.n_components), self._bounded_features()
        return make_encoder(self.backbone, shape, hidden, width, generator, bounded)

    def _make_objective(self, setup: Setup) -> Objective:
        return self.make_objective(setup) if setup.lambda_ > 0 else Plain(setup)

    def _make_net(self, device: torch.device) -> Net:
        generator = torch.Generator().manual_seed(self._seed)
        with seeded(self._seed, torch.device("cpu")):
            encoder = self._make_encoder(generator)
            head = StackedLinear(encoder.width, len(self.classes_), generator)
            setup = Setup(
                lambda_=self._penalty_weight(),
                input_shape=self._preprocessor.shape,
                n_features=encoder.width,
                n_classes=len(self.classes_),
                n_groups=len(self.groups_),
                generator=generator,
                make_encoder=lambda: self._make_encoder(generator),
            )
            model = Model(encoder, head, self._make_objective(setup))
        net = Net(
            model,
            optimizer=self.optimizer,
            lr=self._learning_rate(isinstance(encoder, TableEncoder)),
            averaging=self.weight_averaging,
            cuda_graph=self.cuda_graph,
            callbacks=self._copied_callbacks(),
            classes=np.arange(len(self.classes_)),
            device=device,
            verbose=self.verbose,
        )
        reader = self._shallow_copy()
        reader.__dict__.pop("net_", None)  # or each net would keep the one before it alive
        net.encode = _Encode(reader, model)
        return net.initialize()

    def _prepare(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, piece: Piece | None = None
    ) -> Job:
        """Check everything, and set ``net_`` to a net that is ready to train."""
        self._check_parameters()
        device = choose_device(self.device)
        resume = self.__sklearn_is_fitted__() and (self.warm_start or piece is not None)
        data = self._read(X, y, groups, sample_weight, resume, piece)
        if not resume:
            self._seed = draw_seed(self.random_state)
        train, valid = data.split(self._validation_share(len(data.y)), self._seed)
        if not resume:
            weight = data.weight_of(train)
            self._preprocessor = Preprocessor.fit(data.X, train, weight, self.preprocess)
        self._inspect(data)
        self._fitted_with = self.get_params(deep=False)
        del self._fitted_with["callbacks"]

        net = self._make_net(device)
        if resume:
            import_state(net, export_state(self.net_))
        self.net_ = net
        shared = self._preprocessor, self._class_weights(data, train), device
        rows = data.rows(train, *shared, one_batch=self.batch_size)
        batch_size = min(int(self.batch_size), len(rows))
        epochs = (
            auto_epochs(len(rows), batch_size) if self.max_epochs == "auto" else self.max_epochs
        )
        schedule = Schedule(
            rows, batch_size, 1 if piece else int(epochs), self._seed, len(net.history)
        )
        return Job(net, schedule, None if valid is None else data.rows(valid, *shared))

    def _train(self, job: Job) -> None:
        job.net.train(job.schedule, job.valid)
        self._finish(job)

    def _finish(self, job: Job) -> None:
        """Check the trained net, and fit whatever is built on it."""
        self.net_.check_finite()
        self._fingerprints = fingerprints.of_training_rows(job.schedule.rows)
        problem = self._collapse(self._sample_features(job.schedule.rows, 2048)[0])
        if problem:
            warnings.warn(
                f"Training collapsed: {problem}. That looks perfectly invariant and is of no "
                "use. Lower lambda_ or learning_rate, or train for longer.",
                stacklevel=2,
            )

    def _collapse(self, features: np.ndarray) -> str | None:
        return "the features are constant" if np.ptp(features, axis=0).max() < 1e-6 else None

    def _sample_features(self, rows: Rows, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of at most ``limit`` of the rows, and which rows those are."""
        index = np.arange(len(rows))
        if len(rows) > limit:
            index = np.sort(
                np.random.default_rng(self._seed).choice(len(rows), limit, replace=False)
            )
        features, size = feature_function(self.net_.module_), chunk_rows(rows.shape)
        parts = np.split(index, range(size, len(index), size))
        return np.vstack([features(rows.take(p[None]).X[0].cpu().numpy()) for p in parts]), index


@dataclass(frozen=True)
class _Encode:
    """The features of a user's rows under a model that may still be training."""

    estimator: Training
    model: Model

    def __call__(self, X: Any) -> np.ndarray:
        X, _ = self.estimator._separate(X, None)
        return map_rows(feature_function(self.model), X, self.estimator._preprocessor, np.float64)
