import copy
import pickle
from dataclasses import replace

import catboost
import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import (
    XGBOOST,
    assert_close,
    assert_keeps_what_was_weighted,
    containers,
    learner,
    make_data,
    margins,
    pairs,
    parts,
    train,
)
from scipy import sparse

import esagg_callbacks as esagg
from esagg_callbacks.leaves import rows as leaf_rows

FRAMEWORKS = ["lightgbm", "xgboost", "catboost"]
# A refit has twice the rows to learn from, and there are enough test rows to show its gain.
JUDGED = (300, 300, 1500)


def second_share(model):
    return sum(row["share"] for row in model.report().paths if row["path"] == "second path")


def score(model, like, part):
    """The validation metric of `like`, lower being better."""
    recording = like.recording
    z = model.predict(part.X, raw=True, offset=part.offset)
    return recording.scoring.sign * recording.scoring.metric_value(z, recording.targets)


def loss_on(part, model, like):
    """The loss that `like` was weighted by, on any rows."""
    recording = like.recording
    group = part.group and np.repeat(np.arange(len(part.group)), part.group)
    targets = replace(recording.targets, y=part.y * 1.0, weight=part.weight, group=group)
    z = model.predict(part.X, raw=True, offset=part.offset)
    return recording.scoring.loss_value(z, targets)


def check(framework, data, model, gains=True, new_trees=True):
    """Refine and refit, with what must hold for every model."""
    sets, valid = containers(framework, data), data.valid
    refined = esagg.refine(model, *sets)
    assert_keeps_what_was_weighted(refined, valid.X, valid.offset)
    before = score(model, refined, valid)
    assert score(refined, refined, valid) <= before + 1e-6 * abs(before)
    second = refined.recording.losses[refined.recording.paths == 1]
    assert second.min() < second[0]
    assert second_share(refined) > 0 or not gains
    loss, to_beat = refined.recording.scoring.loss_value, loss_on(data.test, refined, refined)
    for options in ({"new_trees": False}, {"new_trees": True})[: 1 + new_trees]:
        final = esagg.refit(model, *sets, **options)
        assert loss_on(data.test, final, refined) < to_beat
        z = final.predict(valid.X, raw=True, offset=valid.offset)  # rows that it must have learned
        assert loss(z, refined.recording.targets) < refined.recording.loss_of(refined.weights)
        if valid.offset is None:
            assert_close(margins(final.to_native(), valid.X), z)


@pytest.mark.parametrize("kind", ["regression", "binary", "multiclass"])
def test_refining_improves_the_test_loss_and_adds_no_tree(framework, kind):
    data = make_data(kind, rows=(500, 400, 4000))
    # CatBoost's small trees with damped leaves overfit too little for refining to have to gain.
    params, rounds = ({"depth": 6, "l2_leaf_reg": 0.1}, 30) if framework == "catboost" else ({}, 60)
    run = train(framework, data, params, rounds)
    model = run.aggregate()
    before = model.predict(data.test.X)
    refined = esagg.refine(model, *pairs(data))
    loss = "squared_error" if kind == "regression" else "log_loss"
    predictions = [before, refined.predict(data.test.X)]
    losses = esagg.Recording(predictions, data.test.y, loss=loss, raw=False).losses
    assert losses[1] < losses[0] * (0.99 if framework == "catboost" else 1)
    assert refined.n_trees <= esagg.AggregatedBooster(run.booster, [rounds], [1]).n_trees
    assert np.array_equal(model.predict(data.test.X), before)
    assert_keeps_what_was_weighted(refined, data.valid.X)


CASES = [
    ("lightgbm", "regression", {"objective": "quantile", "alpha": 0.8}),
    ("lightgbm", "regression", {"objective": "l1"}),
    ("lightgbm", "regression", {"objective": "huber"}),
    ("lightgbm", "regression", {"objective": "fair"}),
    ("lightgbm", "positive", {"objective": "regression", "reg_sqrt": True}),
    ("lightgbm", "positive", {"objective": "mape"}),
    ("lightgbm", "positive", {"objective": "gamma"}),
    ("lightgbm", "count", {"objective": "poisson"}),
    ("lightgbm", "count", {"objective": "tweedie"}),
    ("lightgbm", "probability", {"objective": "cross_entropy"}),
    ("lightgbm", "probability", {"objective": "cross_entropy_lambda"}),
    ("lightgbm", "binary", {"sigmoid": 2, "is_unbalance": True, "metric": "auc"}),
    ("lightgbm", "multiclass", {"objective": "multiclassova"}),
    ("lightgbm", "regression", {"boosting": "dart"}),
    ("lightgbm", "regression", {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6}),
    ("lightgbm", "regression", {"num_leaves": 300, "min_data_in_leaf": 1}),
    ("lightgbm", "relevance", {"objective": "lambdarank"}),
    ("xgboost", "regression", {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
    ("xgboost", "regression", {"objective": "reg:pseudohubererror"}),
    ("xgboost", "regression", {"booster": "dart", "rate_drop": 0.2}),
    ("xgboost", "regression", {"gamma": 1, "tree_method": "exact"}),
    ("xgboost", "multiclass", {"num_parallel_tree": 3, "subsample": 0.7}),
    ("xgboost", "multiclass", {"multi_strategy": "multi_output_tree"}),
    ("xgboost", "multioutput", {"multi_strategy": "multi_output_tree"}),
    ("xgboost", "multioutput", {}),
    ("xgboost", "multilabel", {"objective": "binary:logistic"}),
    ("xgboost", "binary", {"scale_pos_weight": 3}),
    ("xgboost", "binary", {"objective": "binary:hinge"}),
    ("xgboost", "count", {"objective": "count:poisson"}),
    ("xgboost", "signed_time", {"objective": "survival:cox"}),
    ("xgboost", "interval", {"objective": "survival:aft"}),
    ("xgboost", "relevance", {"objective": "rank:ndcg"}),
    ("catboost", "regression", {"loss_function": "MultiQuantile:alpha=0.2,0.8"}),
    ("catboost", "regression", {"loss_function": "RMSEWithUncertainty"}),
    ("catboost", "regression", {"loss_function": "Expectile:alpha=0.8"}),
    ("catboost", "regression", {"grow_policy": "Lossguide"}),
    ("catboost", "regression", {"langevin": True, "boosting_type": "Ordered"}),
    ("catboost", "multioutput", {"loss_function": "MultiRMSE"}),
    ("catboost", "multilabel", {"loss_function": "MultiLogloss"}),
    ("catboost", "binary", {"auto_class_weights": "Balanced"}),
    ("catboost", "multiclass", {"class_weights": [1, 3, 2]}),
    ("catboost", "interval", {"loss_function": "SurvivalAft"}),
    ("catboost", "relevance", {"loss_function": "QueryRMSE"}),
    ("catboost", "relevance", {"loss_function": "QuerySoftMax"}),
    ("catboost", "relevance", {"loss_function": "YetiRank"}),
]


@pytest.mark.filterwarnings("error::esagg_callbacks.AggregationWarning")
@pytest.mark.parametrize(("framework", "kind", "params"), CASES, ids=str)
def test_objectives_and_kinds_of_trees(framework, kind, params):
    if params.get("objective") == "reg:pseudohubererror" and XGBOOST < (2, 1):
        pytest.skip("XGBoost 2.0 cannot train this objective")
    data = make_data(kind, rows=JUDGED)
    for part in parts(data) if kind == "relevance" else ():
        part.group = [10] * (len(part.y) // 10)
    rounds = 25 if params.get("objective") == "binary:hinge" else 12  # which is slow to start
    check(framework, data, train(framework, data, params, rounds).aggregate(), gains=False)


@pytest.mark.parametrize("kind", ["regression", "multiclass"])
def test_weights_and_offsets_come_from_the_containers(framework, kind):
    data, rng = make_data(kind, rows=JUDGED), np.random.default_rng(0)
    for part in parts(data):
        part.weight = rng.integers(0, 4, len(part.y)).astype(float)
        part.offset = part.X[:, 4] if kind == "regression" else part.X[:, 2:] / 3
    model = train(framework, data, rounds=20).aggregate()
    check(framework, data, model)
    with pytest.raises(ValueError, match="trained with an offset"):
        esagg.refine(model, *pairs(data))


def test_the_labels_of_rows_without_weight_do_not_matter(framework):
    data = make_data()
    model, (trained, valid) = train(framework, data).aggregate(), pairs(data)
    weight = np.arange(500) % 5 > 0
    a, b = (
        esagg.refine(model, (trained[0], np.where(weight, trained[1], other), weight), valid)
        for other in (0, 50)
    )
    assert_close(a.predict(data.test.X), b.predict(data.test.X))
    assert second_share(a) > 0


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
def test_frames_with_categories_and_named_classes(framework, operation):
    data = make_data("multiclass", frame=True)
    for part in parts(data):
        part.y = part.y if framework == "xgboost" else np.array(["z", "a", "m"])[part.y]
    options = {
        "lightgbm": {"verbose": -1},
        "xgboost": {"enable_categorical": True},
        "catboost": {"cat_features": ["colour"], "verbose": 0, "allow_writing_files": False},
    }[framework]
    fitted = learner(framework, "multiclass", n_estimators=15, **options).fit(
        data.train.X, data.train.y
    )
    model, X = operation(fitted, *pairs(data)), data.test.X
    assert np.mean(model.predict_label(X) == np.ravel(fitted.predict(X))) > 0.75
    assert_close(margins(model.to_native(), X), model.predict(X, raw=True))
    for part in (data.train, data.valid):
        colour = part.X["colour"]
        if framework != "xgboost" or XGBOOST >= (3, 1):  # before that it records no categories
            colour = colour.cat.reorder_categories(["red", "grey", "blue", "green"])
        part.X = part.X.assign(colour=colour).iloc[:, ::-1]
    assert_close(operation(fitted, *pairs(data)).predict(X), model.predict(X))


@pytest.mark.parametrize("form", [sparse.csr_matrix, np.ndarray.tolist])
def test_other_forms_of_rows(framework, form):
    data = make_data()
    model = train(framework, data, rounds=15).aggregate()
    sets = [(form(X), y[:, None]) for X, y in pairs(data)]
    expected = esagg.refit(model, *pairs(data)).predict(data.test.X)
    assert_close(esagg.refit(model, *sets).predict(data.test.X), expected)


@pytest.mark.parametrize("objective", ["l2", "l1", "quantile"])
def test_the_units_of_y_do_not_matter(objective):
    results = []
    for unit in (1, 2.0**-14, 2.0**20):
        data = make_data()
        for part in parts(data):
            part.y = part.y * unit
        model = train("lightgbm", data, {"objective": objective}, 15).aggregate()
        results.append(
            esagg.refit(model, *pairs(data), new_trees=False).predict(data.test.X) / unit
        )
    assert_close(results[1], results[0], 1e-4)
    assert_close(results[2], results[0], 1e-4)


def test_an_early_stopped_or_loaded_model(framework, tmp_path):
    data = make_data("binary")
    booster = train(framework, data, rounds=12, callback=None).booster
    expected = esagg.refine(booster, *pairs(data))
    assert expected.n_trees <= 12
    booster.save_model(path := str(tmp_path / "model.ubj"))
    if framework == "catboost":
        loaded = catboost.CatBoost().load_model(path)
    else:
        loaded = {"lightgbm": lgb, "xgboost": xgb}[framework].Booster(model_file=path)
    refined = esagg.refine(loaded, *pairs(data))
    assert_close(refined.predict(data.test.X), expected.predict(data.test.X))
    if framework == "xgboost":
        with pytest.raises(esagg.UnsupportedError, match="parameters cannot be recovered"):
            esagg.refit(loaded, *pairs(data))
    else:
        a, b = (esagg.refit(each, *pairs(data)).predict(data.test.X) for each in (loaded, booster))
        assert_close(a, b)


def test_a_saved_aggregate_and_a_refined_one(framework):
    data = make_data("binary", rows=JUDGED)
    model = train(framework, data, rounds=20).aggregate()
    check(framework, data, pickle.loads(pickle.dumps(model)))
    refined = esagg.refine(model, *pairs(data))
    check(framework, data, pickle.loads(pickle.dumps(refined)), gains=False)
    again = esagg.refine(refined, *pairs(data), random_state=1)
    assert score(again, refined, data.valid) <= score(refined, refined, data.valid) + 1e-6
    a, b = (esagg.refit(each, *pairs(data)).predict(data.test.X) for each in (refined, model))
    assert np.array_equal(a, b)


@pytest.mark.parametrize(
    ("framework", "params"),
    [("lightgbm", {"boosting": "dart"}), ("xgboost", {"booster": "dart", "rate_drop": 0.2})],
)
def test_dart_without_the_callback(framework, params):
    data = make_data()
    booster = train(framework, data, params, callback=None).booster
    refined = esagg.refine(booster, *pairs(data))
    assert_keeps_what_was_weighted(refined, data.valid.X)
    errors = (
        m - data.valid.y for m in (refined.predict(data.valid.X), margins(booster, data.valid.X))
    )
    assert np.diff([np.mean(each**2) for each in errors]) > 0


def test_several_members():
    data = make_data(rows=JUDGED)
    model = esagg.combine([train(framework, data).aggregate() for framework in FRAMEWORKS])
    refined = esagg.refine(model, *pairs(data))
    assert_close(refined.predict(data.valid.X), refined.recording.blend(refined.weights))
    assert len(refined.report().paths) == 2 * len(model.members) > 2
    assert score(refined, model, data.valid) < score(model, model, data.valid)
    final = esagg.refit(model, *pairs(data))
    assert loss_on(data.test, final, model) < loss_on(data.test, refined, model)


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
def test_results_save_average_and_explain(framework, operation, tmp_path):
    data = make_data()
    aggregate, X = train(framework, data, rounds=12).aggregate(), data.test.X
    model = operation(aggregate, *pairs(data))
    model.save(tmp_path / "model.esagg")
    expected = model.predict(X)
    assert_close(esagg.AggregatedBooster.load(tmp_path / "model.esagg").predict(X), expected)
    assert_close(copy.deepcopy(model).predict(X), expected)
    both = esagg.average([model, aggregate])
    assert_close(margins(both.to_native(), X), (expected + aggregate.predict(X)) / 2)
    native = model.to_native()
    shap = {
        "lightgbm": lambda: native.predict(X, pred_contrib=True),
        "xgboost": lambda: native.predict(xgb.DMatrix(X), pred_contribs=True),
        "catboost": lambda: native.get_feature_importance(catboost.Pool(X), type="ShapValues"),
    }[framework]()
    assert_close(shap.sum(axis=1), expected)


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
def test_max_rounds_caps_the_result(framework, operation):
    data = make_data()
    model = operation(train(framework, data).aggregate(), *pairs(data), max_rounds=9)
    assert 4 < model.n_trees <= 9


def test_the_report_shows_both_paths_and_the_test_rows(framework):
    data = make_data()
    refined = esagg.refine(train(framework, data, X_test=data.test.X).aggregate(), *pairs(data))
    report, predictions = refined.report(data.test.y), refined.predict(data.test.X)
    assert [row["path"] for row in report.paths] == ["training run", "second path"]
    assert sum(row["share"] for row in report.to_dict()["paths"]) == pytest.approx(1)
    assert "second path" in repr(report)
    assert_close(refined.test_predictions, predictions)
    assert_close(report.comparison[0]["test"], np.mean((predictions - data.test.y) ** 2))
    assert report.comparison[0]["trees"] == refined.n_trees
    assert all(row["trees"] <= row["max_rounds"] for row in report.budgets)


def test_blocks_and_threads_do_not_change_the_result(framework, monkeypatch):
    data = make_data("multiclass", rows=(5000, 300, 100))
    model = train(framework, data, rounds=8).aggregate()
    expected = esagg.refit(model, *pairs(data), new_trees=False).predict(data.test.X)
    monkeypatch.setattr(leaf_rows, "_BLOCK_CELLS", 1000)
    monkeypatch.setattr(leaf_rows, "_LOOKUP_CELLS", (30_000, 30_000))
    model.n_threads = 2
    assert_close(esagg.refit(model, *pairs(data), new_trees=False).predict(data.test.X), expected)


def test_beyond_the_memory_limit_rows_are_sampled(monkeypatch, capsys):
    data, held, make = make_data(), [], leaf_rows.LeafRows.of
    model = train("lightgbm", data).aggregate()
    monkeypatch.setattr(leaf_rows.LeafRows, "of", lambda *a: held.append(make(*a)) or held[-1])
    refined = esagg.refine(model, *pairs(data), memory_limit=12_000, verbose=True)
    assert 11_000 < held[-1].numbers.nbytes <= 12_000
    assert_keeps_what_was_weighted(refined, data.valid.X)
    assert "Second path" in capsys.readouterr().err
    with pytest.raises(ValueError, match="memory_limit of at least 4000"):
        esagg.refine(model, *pairs(data), memory_limit=1000)


def test_the_seed_decides_the_result():
    data = make_data()
    model = train("lightgbm", data).aggregate()
    a, b, c = (
        esagg.refine(model, *pairs(data), random_state=seed).predict(data.test.X)
        for seed in (1, 1, 2)
    )
    assert np.array_equal(a, b)
    assert not np.allclose(a, c)


def test_a_loss_function_gives_what_its_name_gives():
    data = make_data()
    model = train("lightgbm", data).aggregate()
    ours = esagg.refine(model, *pairs(data), loss=lambda y, z: (y - z) ** 2)
    assert_close(
        ours.predict(data.test.X), esagg.refine(model, *pairs(data)).predict(data.test.X), 1e-2
    )
    with pytest.raises(esagg.UnsupportedError, match="one loss for each row"):
        esagg.refine(model, *pairs(data), loss=lambda y, z: np.mean((y - z) ** 2))


@pytest.mark.parametrize("kind", ["regression", "binary"])
@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(100)])
def test_training_rows_are_refused_as_valid(framework, kind, rows):
    data = make_data(kind)
    X, y = data.train.X, data.train.y
    with pytest.raises(ValueError, match="valid holds training rows"):
        esagg.refine(
            train(framework, data, rounds=15).aggregate(), (X, y), (X[rows].copy(), y[rows])
        )


def test_rows_that_repeat_by_nature_are_not_refused():
    data = make_data("binary")
    for part in parts(data):
        part.X = np.sign(part.X)
    refined = esagg.refine(train("lightgbm", data).aggregate(), *pairs(data))
    assert_keeps_what_was_weighted(refined, data.valid.X)


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
def test_monotone_constraints_are_refused(framework, operation):
    data = make_data()
    kind = tuple if framework == "xgboost" else list
    run = train(framework, data, {"monotone_constraints": kind([1, 0, 0, 0, 0])})
    models = [run.aggregate(), pickle.loads(pickle.dumps(run.aggregate())), run.booster]
    if framework == "xgboost":
        models += [xgb.Booster(model_file=run.booster.save_raw("json")) for _ in range(2)]
        models[-1].eval(containers(framework, data)[1])  # which makes it look trained
    for model in models:
        with pytest.raises(esagg.UnsupportedError, match="monotone_constraints"):
            operation(model, *pairs(data))


def test_what_else_is_refused():
    data = make_data()
    run, (trained, valid) = train("lightgbm", data), pairs(data)
    model, linear = run.aggregate(), train("lightgbm", data, {"linear_tree": True}).booster
    freed = lgb.Dataset(*trained, params={"verbose": -1}).construct()
    for arguments, kind, message in [
        ((linear, trained, valid), esagg.UnsupportedError, "linear_tree"),
        ((run.aggregate(blend="response"), trained, valid), esagg.UnsupportedError, "blend="),
        ((model, trained[0], valid), TypeError, r"train must be \(X, y\)"),
        ((model, (trained[0], valid[1]), valid), ValueError, "train has 500 rows but 300 labels"),
        ((model, freed, valid), ValueError, "free_raw_data=False"),
        ((model, xgb.DMatrix(*trained), valid), TypeError, "cannot read train"),
        (("model.txt", trained, valid), TypeError, "Expected a LightGBM"),
    ]:
        with pytest.raises(kind, match=message):
            esagg.refine(*arguments)
    with pytest.raises(esagg.UnsupportedError, match="and then refine"):
        esagg.combine([esagg.refine(model, trained, valid), model])


def test_a_checkpoint_beyond_the_reach_of_the_second_path_may_get_weight():
    data = make_data("binary", rows=(300, 200, 1))
    options = {"schedule": esagg.Every(1), "weighting": "best"}
    model = train("lightgbm", data, {"learning_rate": 0.5}, 90, **options).aggregate()
    assert_keeps_what_was_weighted(esagg.refine(model, *pairs(data)), data.valid.X)
