"""What `to_native` returns needs nothing of ours."""

import subprocess
import sys
from functools import cache

import catboost
import numpy as np
import pytest
import xgboost as xgb
from kit import assert_close, make_data, pairs, train

import esagg_callbacks as esagg

SERVE = """
import sys, numpy as np
sys.modules["esagg_callbacks"] = None  # so that importing it fails
framework, X = sys.argv[1], np.load("X.npy")
if framework == "lightgbm":
    import lightgbm
    p = lightgbm.Booster(model_file="model.json").predict(X)
elif framework == "xgboost":
    import xgboost
    wrapper = xgboost.XGBClassifier()
    wrapper.load_model("model.json")
    p = wrapper.predict_proba(X)
else:
    import catboost
    p = catboost.CatBoostClassifier().load_model("model.json").predict_proba(X)
np.save("p.npy", p)
"""


@cache
def stopped_model(framework, task, seed):
    """The run stops, so its own booster carries a best_iteration that must not survive."""
    run = train(framework, make_data(task, seed), rounds=500, stop=esagg.Patience(10))
    return run.aggregate(weighting="uniform")


def test_native_file_serves_in_a_process_without_this_package(framework, tmp_path):
    data = make_data("multiclass")
    model = stopped_model(framework, "multiclass", 0)
    native = model.to_native()
    native.save_model(str(tmp_path / "model.json"))
    np.save(tmp_path / "X.npy", data.test.X)
    subprocess.run([sys.executable, "-c", SERVE, framework], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "p.npy"), model.predict(data.test.X))
    if framework == "lightgbm":
        assert native.best_iteration <= 0
    elif framework == "xgboost":
        assert native.attr("best_iteration") is None
    else:
        assert native.get_best_iteration() is None


@pytest.mark.parametrize("members", [1, 2])
def test_shap_values_add_up_to_the_aggregates_margin(framework, task, members):
    model = esagg.average([stopped_model(framework, task, s) for s in range(members)])
    native, X = model.to_native(), make_data(task).test.X
    if framework == "lightgbm":
        values = native.predict(X, pred_contrib=True)
    elif framework == "xgboost":
        values = native.predict(xgb.DMatrix(X), pred_contribs=True)
    else:
        values = native.get_feature_importance(catboost.Pool(X), type="ShapValues")
    margins = model.predict(X, raw=True)
    assert_close(values.reshape(*margins.shape, -1).sum(axis=-1), margins)


def student(model, train, _):
    return model.distill(train[0][:60], max_rounds=6)


@pytest.mark.parametrize("operation", [lambda model, *_: model, esagg.refine, esagg.refit, student])
def test_onnx_runtime_predicts_the_same(framework, task, operation, tmp_path):
    runtime, tools = pytest.importorskip("onnxruntime"), pytest.importorskip("onnxmltools")
    data, path = make_data(task), tmp_path / "model.onnx"
    model = operation(stopped_model(framework, task, 0), *pairs(data))
    X = data.test.X.astype(np.float32)
    if framework == "catboost":
        model.to_native().save_model(str(path), format="onnx")
    else:
        types = [("X", tools.convert.common.data_types.FloatTensorType([None, 5]))]
        converted = getattr(tools, f"convert_{framework}")(model.to_native(), initial_types=types)
        path.write_bytes(converted.SerializeToString())
    session = runtime.InferenceSession(path)
    output = session.run(None, {session.get_inputs()[0].name: X})[-1]
    if isinstance(output, list):
        output = np.array([[row[label] for label in sorted(row)] for row in output])
    expected = model.predict(X) if task == "regression" else model.predict_proba(X)
    assert_close(output.reshape(expected.shape), expected, 1e-4)


@pytest.mark.parametrize("members", [1, 2, "student"])
def test_treelite_predicts_the_same(live_framework, task, members):
    treelite = pytest.importorskip("treelite")
    if members == "student":
        model = student(stopped_model(live_framework, task, 0), *pairs(make_data(task)))
    else:
        model = esagg.average([stopped_model(live_framework, task, s) for s in range(members)])
    loaded = getattr(treelite.frontend, f"from_{live_framework}")(model.to_native())
    X = make_data(task).test.X
    assert_close(treelite.gtil.predict(loaded, X).squeeze(), model.predict(X))
