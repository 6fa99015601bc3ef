"""Each kind of ONNX file: its size, its agreement with Python, and its time for one row.

It needs the onnx extra. All cases but watch read their file in the data folder.
"""

import pickle
import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from time import process_time
from timeit import repeat
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import torch
from common import parser
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from invariant_learn import APMClassifier, APMRegressor, FairThresholdClassifier, GroupAdapter
from invariant_learn.datasets import load_watch
from invariant_learn.exceptions import PrivacyWarning

Cases = Iterator[tuple[str, Any, Any]]  # a name, a model, and the rows to compare on
NETWORK = {"device": "cpu", "random_state": 0}


def personal(name: str, adapter: GroupAdapter, X: Any, y: np.ndarray) -> Cases:
    """Adapt to some of a new person's rows. The comparison covers those and all the others."""
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X.iloc[order] if hasattr(X, "iloc") else X[order], y[order]
    if hasattr(adapter, "classes_"):
        half = len(y) // 2
        yield f"{name}, personal, {half:,} unlabelled rows", adapter.adapt(X[:half]), X
    yield f"{name}, personal, 10 labels", adapter.adapt(X[:10], y[:10]), X


def watch(args: Namespace) -> Cases:
    data = load_watch()
    X, y, user, new = data.data, data.target, data.groups, data.groups == data.groups[0]
    network = APMClassifier(max_epochs=1 if args.quick else "auto", **NETWORK)
    yield "watch, network", network.fit(X, y, user), X
    if not args.quick:
        adapter = GroupAdapter(network, random_state=0).fit(X[~new], y[~new], user[~new])
        yield from personal("watch", adapter, X[new], y[new])


def hapt(args: Namespace) -> Cases:
    data = np.load(args.data / "hapt.npz")
    X, y, user = data["windows"].astype(np.float32), data["y"], data["groups"]
    new, adapter = user == user[0], GroupAdapter(APMClassifier(max_epochs=3, **NETWORK))
    adapter.set_params(random_state=0).fit(X[~new], y[~new], user[~new])
    yield from personal("hapt windows", adapter, X[new], y[new])


def adult(args: Namespace) -> Cases:
    X = pd.read_csv(args.data / "adult.csv.gz")
    y, train = X.pop("income").to_numpy(), (X.pop("split") == "train").to_numpy()
    network = APMClassifier(lambda_=0, max_epochs=3, **NETWORK)
    fair = partial(FairThresholdClassifier, cv=3, group_column="sex", random_state=0)
    for constraint in ("demographic_parity", "equalized_odds", "equal_opportunity"):
        rule = fair(network, constraint, pos_label=">50K").fit(X[train], y[train])
        yield f"adult, {constraint}", rule, X[~train]
    rest, hours = X.drop(columns="hours_per_week"), np.digitize(X["hours_per_week"], [40, 41])
    yield "adult, three classes", fair(network).fit(rest[train], hours[train]), rest[~train]
    numbers = pd.get_dummies(X.drop(columns="sex")).assign(sex=X["sex"])
    trees = fair(HistGradientBoostingClassifier()).fit(numbers[train], y[train])
    yield "adult, parity, boosted trees", trees, numbers[~train]
    # Adult has no repeated people, so an occupation stands in for one.
    new = (X["occupation"] == "Sales").to_numpy()
    old = train & ~new & X["occupation"].notna()
    adapter = GroupAdapter(network, group_column="occupation", random_state=0).fit(X[old], y[old])
    yield from personal("adult", adapter, X[new][:4000], y[new][:4000])


def apple_watch(args: Namespace) -> Cases:
    X = pd.read_csv(args.data / "apple_watch.csv.gz")
    y, user = X.pop("heart_rate").to_numpy(), X.pop("subject").to_numpy()
    new, trees = user == user[0], HistGradientBoostingRegressor(random_state=0)
    models = {"network": (APMRegressor(**NETWORK), X), "boosted trees": (trees, pd.get_dummies(X))}
    for name, (model, rows) in models.items():
        adapter = GroupAdapter(model, random_state=0).fit(rows[~new], y[~new], user[~new])
        for case, adapted, _ in personal(f"apple_watch, {name}", adapter, rows[new], y[new]):
            yield case, adapted, rows


def microseconds(call: Any, number: int) -> float:
    return 1e6 * min(repeat(call, timer=process_time, number=number, repeat=5)) / number


def report(name: str, model: Any, X: Any, args: Namespace) -> None:
    path, settings = args.out / "export.onnx", onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore", category=PrivacyWarning):  # this data is public
        model.to_onnx(path, check_rows=X[:200] if "trees" in name else None)
    settings.intra_op_num_threads = 1
    session, rows = onnxruntime.InferenceSession(path, settings), model.export_rows(X)
    found, expected = session.run(None, {"X": rows})[0], model.predict(X)
    if hasattr(model, "classes_"):
        agreement = f"{np.mean(model.classes_[found.argmax(1)] == expected):.2%} of decisions agree"
    else:
        agreement = f"predictions differ by at most {np.abs(found - expected).max():.1e}"
    adapted = session.get_modelmeta().custom_metadata_map.get("adapted")
    print(f"{name}{' (not adapted)' * (adapted == 'false')}: on {len(rows):,} rows, {agreement}")
    sizes = path.stat().st_size / 1e3, len(pickle.dumps(model)) / 1e3
    times = {
        "ONNX Runtime": microseconds(partial(session.run, None, {"X": rows[:1]}), 200),
        "predict": microseconds(partial(model.predict, X[:1]), 10),
    }
    if hasattr(model, "to_torch"):
        module = model.to_torch().requires_grad_(False)
        times["to_torch"] = microseconds(partial(module, torch.tensor(rows[:1])), 200)
    listed = ", ".join(f"{where} {time:,.0f}" for where, time in times.items())
    print(f"    file {sizes[0]:,.0f} kB, pickle {sizes[1]:,.0f} kB; microseconds a row: {listed}")


def main() -> None:
    cases, options = {f.__name__: f for f in (watch, hapt, adult, apple_watch)}, parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=cases, default=["watch"])
    args = options.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.sets:
        for case in cases[name](args):
            report(*case, args)


if __name__ == "__main__":
    main()
