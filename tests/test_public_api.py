"""The API shows itself: in signatures, types, docstrings, errors and pickles."""

import doctest
import inspect
import os
import pickle
import pickletools
import re
import subprocess
import sys
from pathlib import Path

import catboost
import lightgbm as lgb
import pytest
import xgboost as xgb
from kit import make_data, train
from sklearn.datasets import load_diabetes

import esagg_callbacks as esagg

ROOT = Path(__file__).parents[1]
METHODS = {
    "AggregatedBooster": "predict predict_proba predict_label to_native native_input distill "
    "to_sklearn shap_values report save load",
    "Recording": "add weights blend report save load",
    "LightGBMCallback": "aggregate",
    "AggregatedRegressor": "fit predict score",
    "AggregatedClassifier": "predict predict_proba score",
}
NAMES = [name for name in esagg.__all__ if not name.endswith(("Error", "Warning"))]
NAMES += [f"{kind}.{name}" for kind, names in METHODS.items() for name in names.split()]
NAMES += ["dask.aggregate", "dask.predict"]


@pytest.fixture
def namespace(tmp_path, monkeypatch, few_rounds):
    """What the package's docstring says that the examples assume."""
    monkeypatch.chdir(tmp_path)
    X, y = load_diabetes(return_X_y=True)
    found = {"X": X[:300], "y": y[:300], "X_valid": X[300:], "y_valid": y[300:]}
    callback, sets = esagg.LightGBMCallback(), [lgb.Dataset(X[300:], y[300:])]
    booster = lgb.train(
        {"verbose": -1}, lgb.Dataset(X[:300], y[:300]), 99, sets, callbacks=[callback]
    )
    found |= {"booster": booster, "callback": callback, "model": callback.aggregate()}
    return found | {"esagg": esagg, "lgb": lgb, "xgb": xgb, "catboost": catboost}


@pytest.mark.parametrize("name", NAMES)
def test_docstring_names_every_parameter_and_its_example_runs(name, namespace, request):
    if name.startswith("dask"):
        client = pytest.importorskip("distributed").Client(processes=False, dashboard_address=None)
        request.addfinalizer(client.close)
        namespace["da"] = pytest.importorskip("dask.array")
    item = eval(f"esagg.{name}")
    text, signature = inspect.getdoc(item), inspect.signature(item)
    listed = " ".join(re.findall(r"^[\w, ]+(?= :|$)", text.partition("Parameters\n")[2], re.M))
    for parameter in signature.parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.name in ("self", *re.split("[, ]+", listed))
    assert inspect.isclass(item) or signature.return_annotation == "None" or "Returns\n" in text
    example = doctest.DocTestParser().get_doctest(text, namespace, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


MISTAKES = [
    "esagg.XGBoostCallback(shedule=3)",
    "esagg.CatBoostCallback((X, y), stop='never')",
    "cb.aggregate(blend='margn')",
    "cb.aggregate(weighting='stak')",
    "esagg.AggregatedRegressor(preset='quick')",
    "esagg.Softmax(eta='row')",
]


def test_type_checker_accepts_the_docs_and_catches_mistakes(tmp_path):
    pytest.importorskip("mypy")
    start = "import lightgbm as lgb, xgboost as xgb, esagg_callbacks as esagg\n"
    start += "cb = esagg.XGBoostCallback()\n"
    files = {"mistakes": start + "\n".join(MISTAKES)}
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
        for number, text in enumerate(p for block in blocks for p in block.split("\n\n")):
            makes_callback = re.search(r"^cb = ", text, re.M)
            own = (
                start.partition("cb = ")[0]
                if makes_callback
                else start + "model = cb.aggregate()\n"
            )
            files[f"{page.stem.replace('-', '_')}_{number}"] = own + text
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text, encoding="utf-8")
    config = tmp_path / "mypy.ini"
    config.write_text(
        f"[mypy]\nmypy_path = {ROOT}\ncache_dir = {os.devnull}\nfollow_imports = silent\n"
        "ignore_missing_imports = True\ndisable_error_code = name-defined, used-before-def\n"
        "[mypy-dask.*,distributed.*,polars.*,matplotlib.*,narwhals.*]\nfollow_imports = skip\n"
    )
    # In this process, its millions of objects would burden every later garbage collection.
    command = [sys.executable, "-m", "mypy", "--config-file", config, *tmp_path.glob("*.py")]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    errors = set(re.findall(r"(\w+)\.py:(\d+): error", printed))
    assert errors == {("mistakes", str(line + 3)) for line in range(len(MISTAKES))}, printed


@pytest.mark.usefixtures("few_rounds")
def test_pickles_name_only_public_classes(framework):
    data = make_data("binary", frame=True)
    options = {"schedule": esagg.Geometric(count=5, total=9), "weighting": esagg.EMA()}
    run = train(
        framework,
        data,
        {
            "metric" if framework == "lightgbm" else "eval_metric": "AUC"
            if framework == "catboost"
            else "auc"
        },
        9,
        **options,
    )
    model = run.aggregate()
    estimator = esagg.AggregatedClassifier(max_rounds=9).fit(data.train.X, data.train.y)
    content = pickle.dumps([run.callback, model, model.recording, estimator], protocol=2)
    named = [text.split() for code, text, _ in pickletools.genops(content) if code.name == "GLOBAL"]
    ours = [(module, name) for module, name in named if module.startswith("esagg")]
    assert len(ours) == 6
    assert all(module == "esagg_callbacks" and name in esagg.__all__ for module, name in ours)
    assert pickle.loads(content)[2].scores == pytest.approx(model.recording.scores)
    with pytest.raises(esagg.FileError, match="upgrade"):
        pickle.loads(content)[1].__setstate__(model.__getstate__() | {"version": 99})


def test_errors_have_names_and_remain_value_errors(tmp_path):
    data = make_data(frame=True)
    model, path = train("lightgbm", data).aggregate(), tmp_path / "empty"
    path.touch()
    for kind, call in [
        (esagg.NotTrainedError, esagg.LightGBMCallback().aggregate),
        (esagg.FeatureError, lambda: model.predict(data.test.X.drop(columns="c"))),
        (esagg.MissingRowsError, pickle.loads(pickle.dumps(model)).report),
        (esagg.UnsupportedError, lambda: train("xgboost", make_data(), {"booster": "gblinear"})),
        (esagg.FileError, lambda: esagg.AggregatedBooster.load(path)),
    ]:
        with pytest.raises(kind) as caught:
            call()
        assert isinstance(caught.value, ValueError)


def test_warning_points_at_the_users_line(framework):
    data = make_data("binary")
    data.valid.y = 0 * data.valid.y
    with pytest.warns(esagg.AggregationWarning, match="one class") as caught:
        train(framework, data).aggregate()
    ours = [each for each in caught if each.category is esagg.AggregationWarning]
    assert {Path(each.filename).name for each in ours} == {"kit.py"}


def test_old_pickle_opens_before_anything_of_ours_is_imported():
    archive = ROOT / "tests" / "saved" / "pickles-1-oldest.zip"
    code = (
        f"import pickle, zipfile; content = zipfile.Path({str(archive)!r}, 'callback-cv.pickle')\n"
    )
    code += "print(pickle.loads(content.read_bytes()).aggregate())"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.startswith("AggregatedBooster(lightgbm"), result.stderr
