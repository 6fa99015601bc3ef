"""Docstring templates."""

from typing import TypeVar

Documented = TypeVar("Documented", bound=type)

_PARTS = {
    "lambda_": """lambda_ : float, default=1.0
        Weight of the penalty. 0 gives the plain network, which needs no groups.""",
    "regressor_lambda_": """lambda_ : float, default=0.5
        Weight of the penalty. 0 gives the plain network, which needs no groups.""",
    "matching": """gamma : float, default=0.7
        How much of a centroid survives each step, from 0 up to but not including 1.
    conditional : bool, default=True
        Match a row only to centroids of its own label (semantic alignment). That keeps
        what the label itself says about the group; False removes that too.""",
    "perception": """distance : "kl" or "l2", default="kl"
        KL from centroid to row, after a softmax of both, or squared Euclidean distance.
    perception : "output" or "hidden", default="output"
        Match the discriminator's logits or its last hidden layer.""",
    "discriminator": """discriminator_layer_sizes : sequence of int, default=(128,)
        Hidden layers of the discriminator.""",
    "kappa": """kappa : int, default=1
        Steps of the discriminator, on the current batch, for each step of the encoder.""",
    "class_weight": """class_weight : dict or "balanced", optional
        Weights of the classes in the label loss.""",
    "several": """continuous : "auto", bool, or column names, default="auto"
        Which attributes are quantities, such as age. Training cuts those into quantile bins,
        and the probe attacks their true values. "auto" picks numbers that are too varied to be
        categories: nearly one a row, or fractions with many values.
    attribute_weights : "equal", dict or list, optional
        Remove each attribute column on its own, with this weight times ``lambda_``. By
        default several columns stand for their combinations.""",
    "loss": """loss : "squared_error", "huber" or "absolute_error", default="squared_error"
        The loss on the scaled targets. The last two resist outliers in y; "huber" is linear
        beyond one robust standard deviation of y.""",
    "common": """backbone : "auto", "mlp" or torch.nn.Module, default="auto"
        The encoder. "auto" is an MLP for tables, a 1-D CNN for (rows, channels, time) and
        a 2-D CNN for (rows, channels, height, width). A module is copied, and its
        flattened output is the features.
    hidden_layer_sizes : sequence of int, default=(256,)
        Dense layers of a built-in encoder, before the features.
    n_components : int, default=16
        Number of features of a built-in encoder. More features leak more.
    max_epochs : int or "auto", default="auto"
        "auto" trains for 3,000 steps up to 20,000 rows, longer in proportion to the square
        root of the rows beyond that, and for at most 750 epochs.
    batch_size : int, default=128
    learning_rate : float or "auto", default="auto"
        "auto" is 0.003 for the built-in MLP and 0.001 for any other backbone.
    optimizer : "rmsprop", "adam", "sgd" or callable, default="rmsprop"
        A callable, such as a ``torch.optim`` class, is called as ``(parameters, lr=...)``.
    weight_averaging : bool, default=True
        Keep a running average of the weights over the last part of training.
    preprocess : bool, default=True
        Standardise numbers (clipped at 8), replace missing ones by the mean, and one-hot
        encode text and categories. With False, X must be numeric and complete.
    group_column : str, int or list, optional
        Take the groups from these columns of a DataFrame, in place of ``groups``. They are
        never features, and are optional at prediction.
    validation_fraction : float or "auto", default="auto"
        Share of the rows held out for validation. "auto" holds out 0.1 if a callback
        monitors validation and none otherwise, unless the class says something else.
    callbacks : list of skorch callbacks, optional
        They are copied; the copies that ran are in ``net_.callbacks_``.
    warm_start : bool, default=False
        Make ``fit`` go on from the last fit, with its scaling, classes and groups.
    device : str or torch.device, default="auto"
        "auto" uses CUDA when it is there. "mps" has been tested on a stand-in only.
    cuda_graph : bool, default=False
        On CUDA, replay the step as a graph. It applies to the built-in MLP with RMSprop
        and no callbacks.
    random_state : int or numpy random generator, optional
        The same integer gives the same model on the same CPU and number of threads.
    verbose : int, default=0
        Show a progress bar.""",
    "outputs": """n_outputs_ : int
        The number of targets.""",
    "classes": """classes_ : ndarray
        The sorted labels.""",
    "attributes": """groups_ : ndarray
        The sorted groups seen in fit. For a continuous attribute they are the bins' numbers.
    bin_edges_ : dict
        For each continuous attribute, the upper end of each bin but the last.
    history_ : skorch.history.History
        A list with a dict of losses for each epoch.
    net_ : skorch.NeuralNet
        The net that was trained.
    n_features_in_, feature_names_in_
        The columns seen in fit, without ``group_column``.""",
}
_ENDING = "<common>\n\n    Attributes\n    ----------\n    <{}>\n    <attributes>"
# These are made of parts, so they are filled in first.
_ENDINGS = {
    "classifier_ending": "<several>\n    <class_weight>\n    " + _ENDING.format("classes"),
    "regressor_ending": "<loss>\n    <several>\n    " + _ENDING.format("outputs"),
}


def documented(cls: Documented) -> Documented:
    """Fill the ``<name>`` lines of a class's docstring."""
    for name, text in (_ENDINGS | _PARTS).items():
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace(f"<{name}>", text)
    return cls
