"""A member sees what it would see if the user fitted it alone."""

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from kit import assert_close, learner, make_data
from sklearn import metrics

import esagg_callbacks as esagg

QUIET = {"logging_level": "Silent", "allow_writing_files": False}


def last_round(recording):
    return np.arange(len(recording)) == len(recording) - 1


def assert_as_alone(make, X, y, **options):
    """With all weight on its last round, the estimator is its member."""
    member = make()
    classifies = hasattr(member, "predict_proba")
    kind = esagg.AggregatedClassifier if classifies else esagg.AggregatedRegressor
    estimator = kind(make(), weighting=last_round, refit=False, **options)
    estimator.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    member.fit(X[:400], y[:400])
    if not classifies:
        assert_close(estimator.predict(X), member.predict(X), 1e-4)
        return estimator
    expected = member.predict_proba(X)[:, np.argsort(member.classes_)]
    assert estimator.classes_.tolist() == estimator.booster_.classes_.tolist() == sorted(set(y))
    assert_close(estimator.predict_proba(X), expected, 1e-4)
    assert np.array_equal(estimator.predict(X), np.ravel(member.predict(X)))
    return estimator


def rows(task="regression"):
    data = make_data(task, rows=(700, 1, 1))
    return data.train.X, data.train.y


@pytest.mark.parametrize("labels", [[1, 2, 3], ["b", "fraud", "a"]])
def test_class_weight_is_keyed_by_the_users_labels(labels):
    X, y = rows("multiclass")
    weights = {labels[0]: 8}
    assert_as_alone(
        lambda: learner("lightgbm", "multiclass", class_weight=weights, verbose=-1),
        X,
        np.array(labels)[y],
    )


@pytest.mark.parametrize(
    ("labels", "params"),
    [
        ([0, 1], {"class_weights": {1: 3, 0: 1}}),
        (["no", "yes"], {"class_names": ["yes", "no"], "eval_metric": "Recall"}),
        (["a", "b", "c"], {"class_weights": {"c": 1, "a": 4, "b": 2}, "eval_metric": "TotalF1"}),
    ],
    ids=str,
)
def test_catboost_keeps_its_own_class_order_and_metric(labels, params):
    X, y = rows("binary" if len(labels) == 2 else "multiclass")
    y = np.array(labels)[y]

    def make():
        return learner("catboost", "binary", random_seed=0, **QUIET, **params)

    estimator = assert_as_alone(make, X, y)
    model, native = estimator.booster_, estimator.booster_.to_native()
    assert np.array_equal(np.ravel(native.predict(X)), estimator.predict(X))
    assert_close(model.recording.blend(model.weights), model.predict(X[400:]))
    log = make().fit(X[:400], y[:400], eval_set=(X[400:], y[400:])).evals_result_["validation"]
    name = params.get("eval_metric", "Logloss")
    logged = np.array(log.get(name, log.get(f"{name}:use_weights=true")))[model.rounds - 1]
    assert_close(model.recording.scoring.sign * model.recording.scores, logged)
    mixed = esagg.AggregatedClassifier([make(), learner("lightgbm", "binary")], random_state=0)
    assert mixed.fit(X, y).score(X, y) > 0.65


def test_catboost_text_embeddings_and_integer_categories():
    rng = np.random.default_rng(0)
    y, words = rng.integers(2, size=700), [f"w{k}" for k in range(40)]
    X = pd.DataFrame({"home town": rng.integers(5, size=700) + y, "x": rng.normal(size=700)})
    X["note"] = pd.Series(
        [" ".join([*rng.choice(words, 6), ["bad", "good"][k]]) for k in y], dtype=object
    )
    X["vector"] = list(rng.normal(size=(700, 3)) + y[:, None])
    kinds = {"cat_features": ["home town"], "text_features": ["note"], "embedding_features": [3]}
    estimator = assert_as_alone(
        lambda: learner("catboost", "binary", n_estimators=10, random_seed=0, **QUIET, **kinds),
        X,
        y,
    )
    assert estimator.score(X[400:], y[400:]) > 0.98
    with pytest.raises(TypeError, match="'vector' cannot be read"):
        esagg.AggregatedClassifier().fit(X, y)


def test_catboost_categories_in_an_array():
    X, y = rows()
    X = np.column_stack([X[:, 1:].astype(object), np.where(X[:, 0] > 0, "up", "down")])
    assert_as_alone(lambda: learner("catboost", cat_features=[4], random_seed=0, **QUIET), X, y)


def test_constraints_name_the_users_columns():
    X, y = rows()
    X = pd.DataFrame(X, columns=["wind:ms", "unit price", "c", "d", "e"])
    signs = {"monotone_constraints": {"wind:ms": -1, "unit price": 1}}
    assert_as_alone(lambda: learner("xgboost", **signs), X, y)
    assert_as_alone(lambda: learner("catboost", random_seed=0, **QUIET, **signs), X, y)


def test_ordered_categories_keep_their_order(live_framework):
    X, y = rows()
    levels = np.digitize(X[:, 0], [-1, 0, 1])
    X = pd.DataFrame({"size": pd.Categorical.from_codes(levels, ["s", "m", "l", "xl"], True)})
    params = {"verbose": -1} if live_framework == "lightgbm" else {"enable_categorical": True}
    assert_as_alone(lambda: learner(live_framework, max_depth=1, **params), X, y)


def test_custom_objective_takes_its_loss_from_the_estimator(live_framework):
    def gradients(y, margins):
        return margins - y, np.ones(len(y))

    def make():
        return learner(live_framework, objective=gradients)

    X, y = rows()
    with pytest.raises(ValueError, match="Pass loss="):
        esagg.AggregatedRegressor(make()).fit(X, y)
    assert_as_alone(make, X, y, loss="squared_error")


def test_custom_classifier_needs_a_loss_that_gives_probabilities():
    def gradients(y, margins):
        p = 1 / (1 + np.exp(-margins))
        return p - y, p * (1 - p)

    (X, y), member = rows("binary"), learner("lightgbm", "binary", objective=gradients)
    with pytest.raises(ValueError, match="loss='log_loss'"):
        esagg.AggregatedClassifier(member, loss=lambda y, z: (y - z) ** 2).fit(X, y)
    assert esagg.AggregatedClassifier(member, loss="log_loss").fit(X, y + 1).score(X, y + 1) > 0.8


@pytest.mark.parametrize("cv", [None, 3])
def test_members_metric_function_takes_its_direction_from_the_estimator(cv):
    (X, y), member = rows(), learner("xgboost", eval_metric=metrics.r2_score)
    with pytest.raises(ValueError, match=r"Pass maximize=True or False\.$"):
        esagg.AggregatedRegressor(member, cv=cv).fit(X, y)
    fitted = esagg.AggregatedRegressor(member, cv=cv, maximize=True, refit=False).fit(X, y)
    recording = fitted.booster_.recording
    own = metrics.r2_score(recording.y, recording.predictions[-1])
    assert -recording.scores[-1] == pytest.approx(own, abs=0.02)


def test_hinge_member_predicts_labels():
    estimator = esagg.AggregatedClassifier(learner("xgboost", "binary", objective="binary:hinge"))
    X, y = rows("binary")
    assert estimator.fit(X, y + 1).score(X, y + 1) > 0.75


@pytest.mark.parametrize("base", [lgb.LGBMRegressor, xgb.XGBRegressor, catboost.CatBoostRegressor])
def test_subclass_is_honoured_or_refused(base):
    class Clipped(base):
        def predict(self, X):
            return super().predict(X).clip(0)

    class Deaf(base):
        def fit(self, X, y, **options):
            return self

    X, y = rows()
    with pytest.raises(TypeError, match="Clipped overrides predict"):
        esagg.AggregatedRegressor(Clipped()).fit(X, y)
    with pytest.raises(TypeError, match=r"Deaf overrides fit|Deaf.fit did not pass"):
        esagg.AggregatedRegressor(Deaf()).fit(X, y)


def test_refitted_model_is_never_swapped_for_the_validated_one():
    X, y = rows()
    model = esagg.AggregatedRegressor(random_state=0).fit(X, y).booster_
    averaged = esagg.average([model], max_rounds=model.n_trees)
    assert_close(averaged.predict(X), model.predict(X))
    for each in (model, averaged):
        with pytest.raises(ValueError, match=r"combine.*refitted.*refit=False"):
            esagg.combine([each])
        with pytest.raises(ValueError, match=r"max_rounds.*refitted"):
            esagg.average([each], max_rounds=model.n_trees - 1)


def test_training_rows_as_validation_are_refused_in_the_estimators_terms():
    X, y = rows()
    with pytest.raises(ValueError, match="X_val holds the training rows"):
        esagg.AggregatedRegressor().fit(X, y, X_val=X.copy(), y_val=y)
