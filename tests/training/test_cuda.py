import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from invariant_learn import InvariantSearchCV

from ..helpers import ESTIMATORS, METHODS, REGRESSORS, python, small, table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
X, y, groups = table()


@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize("kind", METHODS)
def test_cuda_follows_the_cpu(kind, cuda_graph):
    model = small(kind, device="auto", cuda_graph=cuda_graph, max_epochs=3).fit(X, y, groups)
    assert model.net_.module_.head.weight.is_cuda
    expected = small(kind, max_epochs=3).fit(X, y, groups).predict_proba(X)
    assert_allclose(model.predict_proba(X), expected, atol=0.01)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_stacked_search_follows_the_cpu(cuda_graph):
    def scores(**settings):
        search = InvariantSearchCV(
            small(max_epochs=3, **settings), {"lambda_": [0.5, 1]}, scoring="neg_log_loss"
        )
        return search.fit(X, y, groups).cv_results_["mean_test_score"]

    assert_allclose(scores(device="cuda", cuda_graph=cuda_graph), scores(), atol=0.01)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_cuda_model_opens_where_there_is_none(kind, tmp_path, monkeypatch):
    model = small(kind, device="cuda", backbone=torch.nn.Linear(5, 4).cuda()).fit(X, y, groups)
    joblib.dump((model, X), tmp_path / "model.joblib")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = (
        "import joblib, numpy; m, X = joblib.load('model.joblib'); numpy.save('z', m.transform(X))"
    )
    python(code, cwd=tmp_path)
    assert_allclose(np.load(tmp_path / "z.npy"), model.transform(X), atol=1e-4)


@pytest.mark.parametrize("kind", [*METHODS, *REGRESSORS])
def test_a_model_moves_between_devices_and_scores_a_cuda_y(kind):
    model = small(kind, max_epochs=3).fit(X, y, groups)
    expected, score = model.transform(X), model.score(X, y)
    assert model.to("cuda").net_.module_.head.weight.is_cuda
    assert model.score(torch.tensor(X).cuda(), torch.tensor(y).cuda()) == pytest.approx(score)
    assert_allclose(model.to("cpu").transform(X), expected, atol=1e-6)
