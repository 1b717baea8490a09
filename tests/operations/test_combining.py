import pickle

import catboost
import numpy as np
import pytest
from kit import assert_close, assert_keeps_what_was_weighted, make_data, margins, train

import esagg_callbacks as esagg
from esagg_callbacks.core.weights import budget as budget_rule

VARIED = {
    "lightgbm": [{"num_leaves": 3}, {"extra_trees": True}, {"num_leaves": 40}],
    "xgboost": [{"max_depth": 1, "base_score": 0.3}, {"subsample": 0.5}, {"max_depth": 7}],
    "catboost": [{"depth": 1}, {"random_strength": 20}, {"depth": 6}],
}


def varied(framework, data):
    return [train(framework, data, p, X_test=data.test.X).aggregate() for p in VARIED[framework]]


def test_combined_runs_beat_each_and_merge_into_one_native_model(framework, task):
    data = make_data(task, frame=framework != "catboost")
    models = varied(framework, data)
    model = esagg.combine(models, weighting="stack")
    loss = model.recording.loss_of(model.weights)
    assert len(model.members) > 1 and all(loss < m.recording.loss_of(m.weights) for m in models)
    assert_keeps_what_was_weighted(model, data.valid.X)
    assert_close(model.test_predictions, model.predict(data.test.X))
    assert_close(pickle.loads(pickle.dumps(model)).predict(data.test.X), model.test_predictions)
    assert model.report(data.test.y).comparison[0]["trees"] == model.n_trees
    if framework == "catboost" and task != "regression":
        assert_close(model.to_native().predict_proba(data.test.X), model.predict_proba(data.test.X))


def test_frameworks_combine_but_do_not_merge(task, tmp_path):
    data = make_data(task, frame=True)
    model = esagg.combine([train(f, data).aggregate() for f in VARIED], weighting="uniform")
    assert [member.framework for member in model.members] == list(VARIED)
    assert_close(model.predict(data.valid.X), model.recording.blend(model.weights))
    model.save(tmp_path / "model")
    assert_close(
        esagg.AggregatedBooster.load(tmp_path / "model").predict(data.test.X),
        model.predict(data.test.X),
    )
    assert model.distill(data.train.X, max_rounds=20).fidelity.r2 > 0.88  # from a mere 450 rows
    with pytest.raises(ValueError, match="frameworks differ"):
        model.to_native()


def test_other_category_orders_predict_rightly_but_do_not_merge():
    data, other = make_data(frame=True), make_data(frame=True)
    colour = other.train.X["colour"].cat
    other.train.X = other.train.X.assign(colour=colour.reorder_categories(colour.categories[::-1]))
    model = esagg.combine(
        [train("lightgbm", d).aggregate() for d in (data, other)], weighting="uniform"
    )
    assert_close(model.predict(data.valid.X), model.recording.blend(model.weights))
    with pytest.raises(ValueError, match="category orders differ"):
        model.to_native()


def test_catboost_category_statistics_predict_rightly_but_do_not_merge():
    data = make_data(frame=True)
    model = esagg.combine(varied("catboost", data), weighting="uniform")
    assert_close(model.predict(data.valid.X), model.recording.blend(model.weights))
    if catboost.__version__ != "1.2":  # which could still save such a sum
        with pytest.raises(ValueError, match="statistics of categorical features"):
            model.to_native()


def test_trees_that_are_not_symmetric_average_rightly():
    data = make_data()
    models = [
        train("catboost", data, {"grow_policy": policy}).aggregate()
        for policy in ("Depthwise", "Lossguide", "SymmetricTree")
    ]
    for chosen in (models[:2], models):
        expected = np.mean([model.predict(data.test.X) for model in chosen], axis=0)
        assert_close(esagg.average(chosen).predict(data.test.X), expected)


def test_member_without_weight_is_dropped():
    data, junk = make_data(), make_data()
    junk.train.y = -5 * junk.train.y
    good = train("lightgbm", data).aggregate()
    model = esagg.combine([train("lightgbm", junk).aggregate(), good])
    assert len(model.members) == 1 and np.array_equal(model.rounds, good.rounds)


@pytest.mark.parametrize("budget", [3, 20, 50])
def test_max_rounds_is_a_budget_for_all_members(budget):
    data = make_data()
    models = varied("lightgbm", data)
    model = esagg.combine(models, max_rounds=budget, weighting="stack")
    singles = [esagg.combine([m], max_rounds=budget, weighting="stack") for m in models]
    assert model.to_native().num_trees() == model.n_trees <= budget
    loss = model.recording.loss_of(model.weights)
    assert loss <= min(m.recording.loss_of(m.weights) for m in singles)
    assert len(model.members) > 1 or budget < 50
    assert esagg.combine(models, max_rounds=budget, weighting="uniform").n_trees <= budget
    assert esagg.average(models, max_rounds=budget).n_trees <= budget


def test_budget_over_many_equal_members_is_solved_in_few_steps(monkeypatch):
    data, sizes, solve = make_data(), [], budget_rule.solve_quadratic
    model = train("lightgbm", data).aggregate()

    def counted(gradient, *rest):
        sizes.append(len(gradient))
        return solve(gradient, *rest)

    monkeypatch.setattr(budget_rule, "solve_quadratic", counted)
    alone, many = (esagg.combine([model] * n, max_rounds=30, weighting="stack") for n in (1, 24))
    assert many.n_trees <= 30
    assert_close(many.predict(data.test.X), alone.predict(data.test.X), 1e-3)
    assert 0 < len(sizes) < 24 * 30 and max(sizes) < 24 * len(model.rounds) / 2


def test_runs_that_do_not_belong_together_are_refused():
    data, weighted = make_data("binary"), make_data("binary")
    weighted.valid.weight = np.linspace(1, 2, 300)
    base = train("catboost", data).aggregate()
    for other, message in [
        (train("lightgbm", make_data("binary", seed=1)), "labels of model 1"),
        (train("lightgbm", weighted), "sample weights"),
        (train("lightgbm", data, {"objective": "l2"}), "link"),
        (train("lightgbm", data, {"sigmoid": 2}), "link"),
        (train("lightgbm", data, {"scale_pos_weight": 3}), "class weights"),
        (train("catboost", data, {"class_names": [1, 0]}), "class order"),
    ]:
        with pytest.raises(ValueError, match=message):
            esagg.combine([base, other.aggregate()])
    with pytest.raises(ValueError, match="recorded validation margins"):
        esagg.combine([base, pickle.loads(pickle.dumps(base))])
    with pytest.raises(ValueError, match="one or more"):
        esagg.combine([])


def test_average_gives_equal_shares_to_runs_on_other_rows(framework, task):
    test = make_data(task, seed=9).test
    models = [
        train(framework, make_data(task, seed), rounds=12, X_test=test.X).aggregate()
        for seed in range(3)
    ]
    model = esagg.average(models)
    expected = np.mean([each.predict(test.X, raw=True) for each in models], axis=0)
    assert_close(model.predict(test.X, raw=True), expected)
    assert_close(margins(model.to_native(), test.X), expected)
    assert_close(model.test_predictions, model.predict(test.X))
    assert model.weights.sum() == pytest.approx(1) and model.n_trees == sum(
        m.n_trees for m in models
    )
    report = model.report(test.y).to_dict()
    assert report["validation_rows"] == 900
    if task == "regression":
        assert report["metrics"]["aggregate_test"] == pytest.approx(
            np.mean((expected - test.y) ** 2), rel=1e-5
        )
    loaded = esagg.average([pickle.loads(pickle.dumps(each)) for each in models])
    assert_close(loaded.predict(test.X, raw=True), expected)


def test_average_takes_weights(framework):
    test = make_data(seed=9).test
    models = [train(framework, make_data(seed=s), X_test=test.X).aggregate() for s in range(3)]
    model = esagg.average(models, weights=[3, 0, 1])
    expected = 0.75 * models[0].predict(test.X) + 0.25 * models[2].predict(test.X)
    for found in model.predict(test.X), margins(model.to_native(), test.X), model.test_predictions:
        assert_close(found, expected)
    reported = model.report(test.y).to_dict()["metrics"]["aggregate_test"]
    assert reported == pytest.approx(np.mean((expected - test.y) ** 2), rel=1e-5)
    smaller = esagg.average([model], max_rounds=model.n_rounds - 1)
    assert smaller.n_rounds < model.n_rounds
    assert [member.share for member in smaller.members] == pytest.approx([0.75, 0.25])
    for weights in [1, 1], [1, -1, 1], [0, 0, 0]:
        with pytest.raises(ValueError, match="weights must be"):
            esagg.average(models, weights=weights)
