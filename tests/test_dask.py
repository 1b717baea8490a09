import os
import tracemalloc

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from kit import assert_close, make_data, parts, train

import esagg_callbacks as esagg

distributed = pytest.importorskip("distributed")

import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402
import joblib  # noqa: E402

import esagg_callbacks.dask  # noqa: E402

pytestmark = pytest.mark.xdist_group("cluster")
UNEVEN = (0, 170, 1, 0, 129)
# Idle workers would spend their time on profiling and timing themselves.
CALM = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        dask.config.set(CALM),
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def spread(values, rows=UNEVEN):
    return da.from_array(values, chunks=(rows, *(2,) * (values.ndim - 1)))


def test_cluster_gives_the_local_model(client, framework, task):
    data = make_data(task)
    booster, valid = train(framework, data, rounds=15, callback=None).booster, data.valid
    weight = np.linspace(0, 2, 300)
    local = esagg.aggregate(booster, valid.X, valid.y, sample_weight=weight)
    options = {"client": client, "sample_weight": spread(weight, 77), "X_test": data.test.X}
    model = esagg.dask.aggregate(booster, spread(valid.X), spread(valid.y, 100), **options)
    assert np.array_equal(model.rounds, local.rounds) and model.recording is None
    assert_close(model.test_predictions, local.predict(data.test.X), 1e-6)
    lazy = esagg.dask.predict(model, spread(valid.X))
    assert isinstance(lazy, da.Array)
    assert_close(lazy.compute(), local.predict(valid.X), 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"weighting": "greedy", "metric": "error", "start": 3},
        {"weighting": "softmax", "max_rounds": 20},
        {"blend": "response", "schedule": esagg.Every(9)},
        {"loss": "hinge", "offset": 0.5},
    ],
    ids=str,
)
def test_frames_string_labels_and_options_match_the_local_path(client, options):
    data = make_data("binary", frame=True)
    names = np.array(["no", "yes"])
    wrapper = lgb.LGBMClassifier(n_estimators=40, verbose=-1).fit(data.train.X, names[data.train.y])
    frame = dd.from_pandas(
        data.valid.X.assign(y=names[data.valid.y], row=range(300)), npartitions=3
    )
    frame = frame[frame["row"] >= 100]  # which empties the first partition
    rows = frame.compute()
    local = esagg.aggregate(wrapper, rows, rows["y"], **options)
    model = esagg.dask.aggregate(wrapper, frame, frame["y"], **options)
    assert model.classes_.tolist() == ["no", "yes"]
    offset = options.get("offset")
    assert_close(
        esagg.dask.predict(model, frame, offset=offset).compute(),
        local.predict(rows, offset=offset),
        1e-5,
    )


def test_rows_and_labels_of_one_shuffle_stay_aligned(client):
    data = make_data(rows=(500, 2000, 10))
    booster = train("lightgbm", data, callback=None).booster
    table = pd.DataFrame(data.valid.X, columns=list("abcde")).assign(
        y=data.valid.y, key=np.arange(2000) % 7
    )
    expected = esagg.aggregate(booster, data.valid.X, data.valid.y)

    def disorder(part):  # as a shuffle on disk does, each time it is computed
        return part.iloc[np.random.default_rng().permutation(len(part))]

    frame = dd.from_pandas(table, npartitions=4)
    for mixed in (frame.shuffle("key", shuffle_method="disk"), frame.map_partitions(disorder)):
        model = esagg.dask.aggregate(booster, mixed[list("abcde")], mixed["y"])
        assert_close(model.weights, expected.weights, 1e-4)


def test_offsets_follow_their_rows(client):
    data = make_data("count")
    for part in parts(data):
        part.offset = np.log1p(np.abs(part.X[:, 4]))
    booster, valid = (
        train("xgboost", data, {"objective": "count:poisson"}, callback=None).booster,
        data.valid,
    )
    local = esagg.aggregate(booster, valid.X, valid.y, offset=valid.offset)
    model = esagg.dask.aggregate(booster, spread(valid.X), valid.y, offset=spread(valid.offset, 64))
    lazy = esagg.dask.predict(model, spread(valid.X), offset=spread(valid.offset, 64))
    assert_close(lazy.compute(), local.predict(valid.X, offset=valid.offset))


def test_what_cannot_be_summed_is_refused_by_name(client):
    data = make_data("binary")
    X, y = spread(data.valid.X), spread(data.valid.y)
    booster = train("lightgbm", data, {"metric": "auc"}, callback=None).booster
    for options, message in [
        ({}, "metric 'auc' cannot be summed"),
        ({"metric": "log_loss", "loss": lambda y, z: np.mean((y - z) ** 2)}, "cannot be summed"),
        ({"metric": "log_loss", "weighting": esagg.Softmax("cv")}, "one machine"),
        ({"group": [300]}, "Ranking"),
    ]:
        with pytest.raises(ValueError, match=message):
            esagg.dask.aggregate(booster, X, y, **options)
    with pytest.raises(ValueError, match="299 rows"):
        esagg.dask.aggregate(booster, X, y[1:])


def test_margins_stay_on_the_workers(client):
    booster = train("lightgbm", make_data(), rounds=3, callback=None).booster
    X = da.random.default_rng(0).normal(size=(1_000_000, 5), chunks=(250_000, 5))
    tracemalloc.start()
    esagg.dask.aggregate(booster, X, X[:, 0], schedule=[1, 2, 3])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000 * 8 / 2


def test_model_is_sent_once(client):
    model = train("lightgbm", make_data()).aggregate()
    X = spread(make_data().valid.X, 10)
    graph = dict(esagg.dask.predict(model, X).__dask_graph__())
    assert sum("AggregatedBooster" in str(key) for key in graph) == 1


@pytest.mark.parametrize("framework", ["lightgbm", "xgboost"])
def test_distributed_training_refuses_the_callback_and_aggregates_afterwards(client, framework):
    data = make_data(rows=(2000, 400, 100))
    X, y, X_valid, y_valid = (
        client.persist(
            spread(values, len(values) // 4).rechunk({-1: -1} if values.ndim > 1 else {})
        )
        for values in (data.train.X, data.train.y, data.valid.X, data.valid.y)
    )
    distributed.wait([X, y, X_valid, y_valid])
    client.rebalance()

    def fit(callbacks):
        if framework == "lightgbm":
            estimator = lgb.DaskLGBMRegressor(n_estimators=30, verbose=-1, time_out=1)
            return estimator.fit(X, y, eval_set=[(X_valid, y_valid)], callbacks=callbacks)
        import xgboost.dask

        matrices = [xgb.dask.DaskDMatrix(client, *pair) for pair in ((X, y), (X_valid, y_valid))]
        options = {"evals": [(matrices[1], "valid")], "callbacks": callbacks, "verbose_eval": False}
        return xgboost.dask.train(client, {}, matrices[0], 30, **options)

    fitted = fit([])
    model = esagg.dask.aggregate(fitted, X_valid, y_valid)
    booster = fitted["booster"] if framework == "xgboost" else fitted.booster_
    local = esagg.aggregate(booster, data.valid.X, data.valid.y)
    assert_close(model.predict(data.test.X), local.predict(data.test.X))
    callback = esagg.LightGBMCallback() if framework == "lightgbm" else esagg.XGBoostCallback()
    with pytest.raises(Exception, match=r"esagg_callbacks\.dask\.aggregate"):
        fit([callback])
    assert client.submit(abs, -1).result(timeout=30) == 1


def test_estimator_spreads_its_members_over_the_cluster(client):
    data = make_data("binary", rows=(200, 1, 200))
    estimator = esagg.AggregatedClassifier(random_state=0)
    expected = estimator.fit(data.train.X, data.train.y).predict_proba(data.test.X)
    with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
        estimator.set_params(n_jobs=-1, verbose=True).fit(data.train.X, data.train.y)
    assert len({task["worker"] for task in stream.data}) == 2
    assert_close(estimator.predict_proba(data.test.X), expected, 1e-9)


def test_worker_that_dies_costs_time_only(client, tmp_path):
    data, marker, here = make_data(), tmp_path / "died", os.getpid()
    booster = train("lightgbm", data, callback=None).booster

    def stack_after_a_death(recording):
        def die_once(block):
            if os.getpid() != here and not marker.exists():
                marker.touch()
                os._exit(1)
            return np.zeros(1)

        recording.total(die_once)
        return esagg_callbacks.core.weights.stacking.stack(recording)

    X, y = spread(data.valid.X, 50), spread(data.valid.y, 50)
    model = esagg.dask.aggregate(booster, X, y, weighting=stack_after_a_death)
    assert marker.exists()
    assert_close(
        model.weights,
        esagg.aggregate(booster, data.valid.X, data.valid.y, weighting="stack").weights,
    )
