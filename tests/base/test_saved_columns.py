"""Objects that version 0.2.0 saved, with every kind of column, give the results they gave then."""

import pickle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from ..saved.make import table_rows

pytestmark = pytest.mark.skipif(pd.__version__ < "3", reason="they hold pandas 3's own text type")
SAVED = pickle.loads((Path(__file__).parents[1] / "saved" / "format2_more.pickle").read_bytes())
X, y, groups = SAVED["data"]
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta((X[:, 2] * 40).round(), unit="D")
FRAME = pd.DataFrame(
    {
        "a": X[:, 0],
        "n": X[:, 1].round().astype(int),
        "long": 2**60 + (X[:, 3] * 9).astype(int),
        "flag": X[:, 4] > 0,
        "day": DAYS,
        "zoned": DAYS.tz_localize("Europe/Berlin"),
        "took": pd.to_timedelta((X[:, 3] * 60).round(), unit="s"),
        "word": np.array(["p", "q", "r"])[y],
        "kind": pd.Categorical(np.where(X[:, 2] > 0, "up", "down")),
        "gap": np.where(X[:, 4] > 1, np.nan, X[:, 3]),
    }
)


@pytest.fixture(params=["as saved", "saved again"])
def opened(request):
    def open_(saved):
        found = pickle.loads(saved)
        return found if request.param == "as saved" else pickle.loads(pickle.dumps(found))

    return open_


def assert_table(table, text, dtypes):
    assert list(map(str, table.dtypes)) == dtypes
    for (name, column), expected in zip(table.items(), text.T, strict=True):
        if column.dtype.kind == "f":
            assert_allclose(column, expected.astype(float), atol=1e-4, err_msg=name)
        else:
            assert_array_equal(column.astype(str).to_numpy(dtype=str), expected, err_msg=name)


def test_classifier(opened):
    saved, expected = SAVED["classifier"]
    assert_allclose(opened(saved).predict_proba(FRAME), expected, atol=1e-5)


def test_codes(opened):
    saved, *expected = SAVED["codes"]
    assert_table(table_rows(opened(saved), FRAME), *expected)


def test_surrogate(opened):
    saved, *expected = SAVED["surrogate"]
    model = opened(saved)
    with patch("os.urandom", np.random.RandomState(0).bytes):
        assert_table(model.release(FRAME, np.zeros(len(X), int), groups).table, *expected)


def test_audit(opened):
    saved, expected = SAVED["audit"]
    assert_equal([(f.test, f.verdict, f.value) for f in opened(saved).findings], expected)


def test_release(opened):
    saved, expected = SAVED["release"]
    release = opened(saved)
    assert_array_equal(release.table, expected)
    assert release.audit.n_people == len(set(groups))


def test_unfitted(opened):
    adapter, surrogate, rule, search = opened(SAVED["unfitted"])
    assert surrogate.min_people == 4
    assert [one.estimator.max_epochs for one in (adapter, rule, search)] == [10] * 3
    for one in adapter, surrogate, rule, search:
        assert not [name for name in vars(one) if name.endswith("_") and name != "lambda_"]
