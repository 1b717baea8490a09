"""Limits hold, nothing is left behind, and what goes wrong is said once and with its cause."""

import pickle
import tempfile
import tracemalloc
import warnings
from collections import Counter

import numpy as np
import pytest
from kit import assert_close, containers, learner, make_callback, make_data, pairs, train
from sklearn.base import clone

import esagg_callbacks as esagg
from esagg_callbacks.estimators import portfolio

QUIET = {"lightgbm": {"verbose": -1}, "xgboost": {}}
QUIET["catboost"] = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


@pytest.fixture
def short_presets(monkeypatch):
    few = {each.framework: each for each in portfolio._BEST}.values()
    monkeypatch.setattr(portfolio, "_BEST", [each.knowing(rounds=5) for each in few])
    monkeypatch.setattr(portfolio, "_FAST", [each.knowing(rounds=5) for each in portfolio._FAST])


@pytest.mark.parametrize("call", ["aggregate", "refine", "refit"])
def test_memory_grows_by_a_few_numbers_a_row_however_many_trees_there_are(framework, call):
    data = make_data(rows=(300, 100, 30_000))
    fitted = learner(framework, n_estimators=200, learning_rate=0.01, **QUIET[framework])
    fitted.fit(*pairs(data)[0])
    many, limit = (data.test.X, data.test.y), 2**19
    tracemalloc.start()
    if call == "aggregate":
        esagg.aggregate(fitted, *many, memory_limit=limit)
    elif call == "refine":
        esagg.refine(fitted, pairs(data)[0], many, memory_limit=limit)
    else:
        esagg.refit(fitted, many, pairs(data)[1], new_trees=False, memory_limit=limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000 * 200 * 2  # one look-up of all leaves takes 4 to 12 bytes for each


def test_no_call_leaves_a_file(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    data = make_data("relevance", rows=(200, 100, 10))
    data.train.group, data.valid.group = [10] * 20, [10] * 10
    params = {
        "lightgbm": {"objective": "lambdarank"},
        "xgboost": {"objective": "rank:ndcg"},
        "catboost": {"loss_function": "YetiRank"},
    }
    run, sets = train(framework, data, params[framework], 5), containers(framework, data)
    run.aggregate().report().to_dict()
    esagg.refit(run.booster, *sets).distill(data.train.X, max_rounds=2).to_sklearn()
    assert not list(tmp_path.iterdir())


def test_no_pickle_holds_test_rows(framework):
    data = make_data()
    model = train(framework, data, rounds=10, X_test=data.test.X).aggregate()
    report = model.report(data.test.y)
    callback = make_callback(framework, pairs(data)[1], X_test=data.test.X)
    secrets = [data.test.X[0].astype(kind).tobytes()[:8] for kind in "fd"] + [
        data.test.y[:1].tobytes()
    ]
    for each in report, callback, clone(learner("xgboost", callbacks=[callback])):
        assert not any(secret in pickle.dumps(each) for secret in secrets)
    loaded = pickle.loads(pickle.dumps(report))
    assert (repr(loaded), loaded.to_dict()) == (repr(report), report.to_dict())
    assert loaded.eta_sweep()[0]["test"] is None and loaded._blends[0].recording.tests is None


@pytest.mark.usefixtures("short_presets")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_warning_appears_once_in_each_call(n_jobs):
    X, y = np.random.default_rng(0).normal(size=(600, 3)), np.arange(600) < 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            esagg.AggregatedClassifier(random_state=0, n_jobs=n_jobs).fit(X, y)
    counts = Counter(str(each.message) for each in caught)
    assert set(counts.values()) == {2} and any("one class" in message for message in counts)
    assert {each.filename for each in caught} == {__file__} or n_jobs > 1


RNG = np.random.default_rng(0)
DEGENERATE = {
    "two rows": (RNG.normal(size=(2, 3)), np.array([1.0, 3])),
    "constant columns": (np.ones((40, 3)), RNG.normal(size=40)),
    "missing columns": (np.full((40, 3), np.nan), RNG.normal(size=40)),
    "constant labels": (RNG.normal(size=(40, 3)), np.full(40, 0.1)),
}


@pytest.mark.usefixtures("short_presets")
@pytest.mark.parametrize("case", DEGENERATE)
def test_a_preset_fits_degenerate_rows_and_a_member_says_why_it_cannot(case):
    X, y = DEGENERATE[case]
    for options in {"preset": "fast"}, {"preset": "best"}, {"preset": "best", "time_budget": 1e-6}:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", esagg.AggregationWarning)
            predictions = esagg.AggregatedRegressor(**options).fit(X, y).predict(X)
        assert y.min() - 1e-6 <= predictions.min() <= predictions.max() <= y.max() + 1e-6
    with pytest.raises(ValueError, match=r"only one row|no column varies|the same label"):
        esagg.AggregatedRegressor(learner("catboost", **QUIET["catboost"])).fit(X, y)


@pytest.mark.usefixtures("short_presets")
@pytest.mark.parametrize("source", ["preset", "lightgbm", "xgboost", "catboost"])
def test_quantiles_do_not_cross_in_a_wrapper_and_a_native_model_says_if_they_may(source):
    data = make_data()
    own = None if source == "preset" else learner(source, **QUIET[source])
    estimator = esagg.AggregatedRegressor(own, objective="quantile@0.45,0.5,0.55", random_state=0)
    model, X = estimator.fit(*pairs(data)[0]).booster_, data.test.X
    assert_close(pickle.loads(pickle.dumps(model.to_sklearn())).predict(X), estimator.predict(X))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        native = model.to_native()
    theirs = native.inplace_predict(X) if source == "xgboost" else native.predict(X)
    assert_close(np.sort(theirs), estimator.predict(X))
    crosses = (np.diff(theirs) < 0).any()
    assert crosses == any("may cross" in str(each.message) for each in caught)


def test_the_native_model_of_a_custom_objective_says_that_it_lacks_the_link():
    def logistic(z, rows):
        p = 1 / (1 + np.exp(-z))
        return p - rows.get_label(), p * (1 - p)

    run = train("lightgbm", make_data("binary"), {"objective": logistic}, 5, loss="log_loss")
    with pytest.warns(esagg.AggregationWarning, match="without the sigmoid link"):
        run.aggregate().to_native()
