import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from kit import assert_close, learner, make_data, margins
from sklearn import model_selection
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import esagg_callbacks as esagg
from esagg_callbacks.estimators import members

pytestmark = pytest.mark.usefixtures("few_rounds")
NAMES = np.array(["zebra", "äffchen", "mole"])


def aggregated(task, *args, **options):
    kind = esagg.AggregatedRegressor if task == "regression" else esagg.AggregatedClassifier
    return kind(*args, **{"random_state": 0} | options)


def messy(X):
    """Text with gaps, a boolean, integer categories, and names that the frameworks refuse."""
    text = X["colour"].astype(object).where(X["c"] < 1.5, None)
    whole = pd.Categorical((X["d"] > 0).astype(int))
    return X.assign(colour=text, flag=X["c"] > 0, whole=whole).rename(columns={"d": "d[0]: <x>"})


@pytest.mark.filterwarnings("ignore:The validation set holds one class")
@parametrize_with_checks(
    [esagg.AggregatedRegressor(), esagg.AggregatedClassifier()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "a leaf's least size counts rows"
        for kind in ("dense", "sparse")
    },
)
@pytest.mark.rounds(5)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("members", ["fast", "best", "all three"])
@pytest.mark.rounds(10)
def test_messy_frames_and_string_labels(members, task):
    data = make_data(task, rows=(400, 10, 400), frame=True)
    y, y_test = (p.y if task == "regression" else NAMES[p.y] for p in (data.train, data.test))
    options = {"preset": members}
    if members == "best" and task != "binary":  # a stated split spares it four more folds
        options["validation_fraction"] = 0.25
    if members == "all three":
        options = {
            "estimator": [learner(f, task) for f in ("lightgbm", "xgboost", "catboost")],
            "weighting": "uniform",
        }
    estimator, X = aggregated(task, **options).fit(messy(data.train.X), y), messy(data.test.X)
    assert (
        estimator.score(X, y_test) > {"regression": 0.5, "binary": 0.72, "multiclass": 0.55}[task]
    )
    expected = estimator.predict(X)
    for frame in (
        X[X.columns[::-1]],
        pl.from_pandas(X.astype({"whole": int})),
        X.astype({"colour": "category"}),
    ):
        assert np.array_equal(estimator.predict(frame), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(estimator)).predict(X), expected)
    own = estimator.booster_.predict if task == "regression" else estimator.booster_.predict_label
    assert np.array_equal(own(X), expected)
    assert np.array_equal(
        estimator.predict(X.assign(colour="pink")), estimator.predict(X.assign(colour=None))
    )
    with pytest.raises(ValueError, match="colour"):
        estimator.predict(X.drop(columns="colour"))


def test_pipeline_grid_search_and_cross_val_predict():
    data = make_data("multiclass")
    X, y = data.train.X, NAMES[data.train.y]
    pipeline = make_pipeline(
        StandardScaler(), aggregated("multiclass", learner("lightgbm", "multiclass"))
    )
    grid = {"aggregatedclassifier__estimator__max_depth": [1, 3]}
    assert model_selection.GridSearchCV(pipeline, grid, cv=2).fit(X, y).best_score_ > 0.55
    p = model_selection.cross_val_predict(pipeline, X, y, cv=2, method="predict_proba")
    assert np.mean(np.sort(NAMES)[p.argmax(axis=1)] == y) > 0.55


def test_given_validation_rows_give_the_callbacks_model_and_a_refit_its_taper(framework):
    data = make_data()
    base = learner(framework, random_state=1)
    given = {"X_val": data.valid.X, "y_val": data.valid.y}
    validated = aggregated("regression", base, refit=False).fit(data.train.X, data.train.y, **given)
    quiet = {
        "catboost": {"logging_level": "Silent", "allow_writing_files": False},
        "lightgbm": {"verbose": -1},
    }
    plain = clone(base).set_params(**quiet.get(framework, {}))
    expected = esagg.aggregate(
        clone(plain).fit(data.train.X, data.train.y), data.valid.X, data.valid.y
    )
    assert_close(validated.predict(data.test.X), expected.predict(data.test.X), 1e-4)

    refitted = aggregated("regression", base).fit(data.train.X, data.train.y, **given)
    used = expected.weights > 0
    plain.set_params(n_estimators=int(expected.rounds[used][-1]))
    plain.fit(np.vstack([data.train.X, data.valid.X]), np.r_[data.train.y, data.valid.y])
    tapered = esagg.AggregatedBooster(plain, expected.rounds[used], expected.weights[used])
    assert_close(refitted.predict(data.test.X), tapered.predict(data.test.X), 1e-4)
    assert repr(base.get_params()) == repr(learner(framework, random_state=1).get_params())


@pytest.mark.parametrize(
    ("cv", "grouped", "pooled"),
    [
        (3, False, 500),
        (3, True, 500),
        (None, True, 100),
        (model_selection.TimeSeriesSplit(4), False, 400),
    ],
)
def test_splitters_pool_their_held_out_rows(framework, cv, grouped, pooled):
    data, groups = make_data(), np.arange(500) // 10 if grouped else None
    estimator = aggregated("regression", learner(framework), cv=cv, refit=False)
    model = estimator.fit(data.train.X, data.train.y, groups=groups).booster_
    assert model.recording.n_rows == pooled and estimator.score(data.test.X, data.test.y) > 0.4
    assert_close(margins(model.to_native(), data.test.X), estimator.predict(data.test.X))
    if grouped:  # each group is held out whole
        held_out = np.isin(data.train.y.astype(np.float32), model.recording.y.astype(np.float32))
        assert set(np.bincount(groups, held_out)) <= {0, 10}


@pytest.mark.parametrize("estimator", [None, "lightgbm", "xgboost", "catboost"])
def test_class_that_a_split_leaves_out_keeps_its_column(estimator):
    data = make_data("binary")
    y = np.r_[data.train.y[:-1] * 2, 1]
    base = estimator and learner(estimator, "multiclass")
    fitted = aggregated("multiclass", base, cv=model_selection.TimeSeriesSplit(2)).fit(
        data.train.X, y
    )
    assert fitted.predict_proba(data.test.X).shape == (200, 3)
    assert fitted.score(data.test.X, data.test.y * 2) > 0.7


def test_wild_refit_does_not_reach_the_user():
    class Treacherous(lgb.LGBMRegressor):
        def fit(self, X, y, **options):
            return super().fit(X, y if len(y) < 500 else y * 30, **options)

    data = make_data()
    with pytest.warns(UserWarning, match="validated one is kept"):
        guarded = aggregated("regression", Treacherous()).fit(data.train.X, data.train.y)
    twin = aggregated("regression", Treacherous(), refit=False).fit(data.train.X, data.train.y)
    assert_close(guarded.predict(data.test.X), twin.predict(data.test.X))


def test_linear_trees_are_never_refitted():
    data, base = make_data(), learner("lightgbm", linear_tree=True)
    with_refit, without = (
        aggregated("regression", base, refit=r).fit(data.train.X, data.train.y)
        for r in (True, False)
    )
    assert_close(with_refit.predict(data.test.X), without.predict(data.test.X))


@pytest.mark.rounds(8)
def test_seed_repeats_the_fit_whatever_the_jobs():
    data = make_data("binary")

    def fitted(**options):
        return (
            aggregated("binary", **options)
            .fit(data.train.X, data.train.y)
            .predict_proba(data.test.X)
        )

    assert np.array_equal(fitted(), fitted(n_jobs=2))
    assert not np.array_equal(fitted(), fitted(random_state=1))


def test_jobs_are_shared_between_members_and_threads(monkeypatch):
    seen, train = [], members.Runner.train
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setattr(
        members.Runner, "train", lambda *a: seen.append(a[2]) or train(*a[:2], 1, a[3])
    )
    data = make_data()
    for count, n_jobs in ((1, 4), (2, 4), (5, 4), (1, None)):
        aggregated("regression", [learner("lightgbm")] * count, n_jobs=n_jobs, refit=False).fit(
            data.train.X, data.train.y
        )
    assert seen == [4, 2, 2, 1, 1, 1, 1, 1, 1]


def test_time_budget_ends_training_but_gives_a_model(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(members, "time", clock := type("Clock", (), {"time": lambda: next(ticks)}))
    for module in ("fitting", "base"):
        monkeypatch.setattr(f"esagg_callbacks.estimators.{module}.time", clock)
    data, slow = make_data(), learner("lightgbm", n_estimators=5000, learning_rate=0.01)
    model = (
        aggregated("regression", [slow] * 3, time_budget=60)
        .fit(data.train.X, data.train.y)
        .booster_
    )
    assert len(model.members) == 1 and 10 < model.n_trees < 60


def test_metric_sample_weight_budget_and_progress_bar(capsys):
    data = make_data("binary")
    flipped = np.arange(500) % 2 == 0
    estimator = aggregated("binary", metric="auc", max_rounds=40, verbose=True)
    estimator.fit(data.train.X, data.train.y ^ flipped, sample_weight=np.where(flipped, 0.01, 1))
    assert estimator.score(data.test.X, data.test.y) > 0.7 and estimator.booster_.n_trees <= 40
    assert estimator.booster_.report().to_dict()["metric"] == "auc"
    assert "Training" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"preset": "quick"}, {}, "preset"),
        ({"estimator": []}, {}, "empty"),
        ({"estimator": StandardScaler()}, {}, "LightGBM, XGBoost or CatBoost"),
        ({"estimator": lgb.LGBMClassifier()}, {}, "must be a regressor"),
        ({"time_budget": -1}, {}, "time_budget"),
        ({"cv": [(np.arange(500), np.arange(9))]}, {}, "both the training and the validation"),
        ({}, {"X_val": np.ones((3, 5))}, "go together"),
        ({"cv": 3}, {"X_val": np.ones((3, 5)), "y_val": np.ones(3)}, "not both"),
    ],
)
def test_bad_options_name_the_cause(options, arguments, message):
    data = make_data()
    with pytest.raises((ValueError, TypeError), match=message):
        esagg.AggregatedRegressor(**options).fit(data.train.X, data.train.y, **arguments)


def test_members_may_differ_in_loss_but_not_in_link(monkeypatch):
    data = make_data("count")
    mixed = [learner("lightgbm"), learner("xgboost", objective="reg:absoluteerror")]
    fitted = aggregated("regression", mixed).fit(data.train.X, data.train.y)
    assert fitted.booster_.report().to_dict()["metric"] == "squared_error"
    monkeypatch.delattr(members.Runner, "train")  # the refusal comes before any real training
    with pytest.raises(ValueError, match="link"):
        aggregated("regression", [*mixed, learner("lightgbm", objective="poisson")]).fit(
            data.train.X, data.train.y
        )


@pytest.mark.rounds(10)
def test_preset_does_not_depend_on_the_scale_of_the_weights_or_the_order_of_the_rows():
    data, order = make_data("binary"), np.random.default_rng(0).permutation(500)
    given = {
        "X_val": data.valid.X,
        "y_val": data.valid.y,
        "sample_weight_val": np.full(300, 2.0**-20),
    }
    plain = aggregated("binary").fit(
        data.train.X, data.train.y, X_val=data.valid.X, y_val=data.valid.y
    )
    other = aggregated("binary").fit(
        data.train.X[order], data.train.y[order], np.full(500, 2.0**-20), **given
    )
    assert_close(other.predict_proba(data.test.X), plain.predict_proba(data.test.X))
    plain.fit(data.train.X, data.train.y)
    other.fit(data.train.X[order], data.train.y[order])
    assert_close(other.predict_proba(data.test.X), plain.predict_proba(data.test.X))


def test_dart_and_shrinking_members_cross_validate_and_refit():
    data = make_data("binary")
    given = [
        learner("lightgbm", "binary", boosting_type="dart", class_weight="balanced"),
        learner("catboost", "binary", monotone_constraints=[1, 0, 0, 0, 0]),
    ]
    fitted = aggregated("binary", given, cv=3, weighting="uniform").fit(data.train.X, data.train.y)
    assert len(fitted.booster_.members) == 2 and fitted.score(data.test.X, data.test.y) > 0.75


def test_a_subclass_may_have_parameters_of_its_own():
    class Scaled(esagg.AggregatedRegressor):
        def __init__(self, factor=2):
            super().__init__(max_rounds=20)
            self.factor = factor

    rows = make_data().train
    fitted = Scaled(3).fit(rows.X, rows.y)
    assert fitted.get_params() == {"factor": 3} and fitted.score(rows.X, rows.y) > 0.3
