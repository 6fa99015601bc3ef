"""Is the default search's choice good for people who had no part in the search?

    python examples/benchmarks/search_choice.py

A third of the people are kept out. On the others, a search of three folds chooses from its default
grid. Every candidate is then fitted on those and measured on the people kept out, as are the
estimator's defaults. Hindsight applies the search's own rule to those measurements. The residual
is that of protocol.py, whose attackers share no code with the search.
"""

import numpy as np
import pandas as pd
import protocol
from common import WEARABLE, load, parser

from invariant_learn import APMClassifier, InvariantSearchCV


def compare(X: np.ndarray, y: np.ndarray, people: np.ndarray, epochs: int | str) -> pd.DataFrame:
    """Return accuracy and residual of the chosen model, the best in hindsight, and the default."""
    out = np.unique(people, return_inverse=True)[1] % 3 == 0
    inside = X[~out], y[~out], people[~out]
    model = APMClassifier(max_epochs=epochs, random_state=0)
    search = InvariantSearchCV(model, cv=3, verbose=0).fit(*inside)
    raw, floor = (protocol.best_attack(t[out], people[out]) for t in (X, protocol.one_hot(y)))
    rows = []
    for settings in [*search.cv_results_["params"], {}]:
        fitted = APMClassifier(max_epochs=epochs, random_state=0, **settings).fit(*inside)
        leak = protocol.best_attack(fitted.transform(X[out]), people[out])
        rows.append((fitted.lambda_, fitted.score(X[out], y[out]), (leak - floor) / (raw - floor)))
    table = pd.DataFrame(rows, columns=["lambda_", "accuracy", "residual"])
    grid = table[:-1]
    hindsight = grid["residual"][grid["accuracy"] >= grid["accuracy"].max() - 0.01].idxmin()
    picks = {
        "chosen": search.best_index_,
        "best in hindsight": hindsight,
        "defaults": len(grid),
        "by accuracy alone": np.argmax(search.cv_results_["mean_test_score"]),
    }
    return table.iloc[list(picks.values())].set_axis(list(picks))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=[*WEARABLE, "vowel"])
    args, tables = options.parse_args(), []
    for name in args.sets:
        tables.append(compare(*load(name, args.data), epochs=2 if args.quick else "auto"))
        print(f"{name}\n{tables[-1].round(3)}\n", flush=True)
    print(f"mean\n{(sum(tables) / len(tables)).drop(columns='lambda_').round(3)}")


if __name__ == "__main__":
    main()
