import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from kit import assert_close, make_data, margins, parts, train

import esagg_callbacks as esagg


def healthy_data(task="regression", seed=0):
    return make_data(task, seed, rows=(1000, 1500, 1500))


def report_of(data, params=None, rounds=500, weighting="auto", **options):
    run = train("lightgbm", data, params, rounds, X_test=data.test.X, **{"stop": "auto"} | options)
    return run.aggregate(weighting=weighting).report(data.test.y)


def test_table_holds_what_the_framework_itself_would_score(framework):
    data = make_data()
    run = train(framework, data, X_test=data.test.X)
    model = run.aggregate()
    rows = {row["model"]: row for row in model.report(data.test.y).comparison}
    best = model.rounds[model.recording.losses.argmin()]
    for name, part in (("validation", data.valid), ("test", data.test)):
        predictions = {
            "aggregate": model.predict(part.X),
            "best": margins(run.booster, part.X, best),
            "last": margins(run.booster, part.X),
            "uniform": np.mean([margins(run.booster, part.X, r) for r in model.rounds], axis=0),
        }
        for row, values in predictions.items():
            assert_close(rows[row][name], np.mean((values - part.y) ** 2))
    squares = [(predictions[row] - data.test.y) ** 2 for row in ("aggregate", "uniform")]
    difference, (low, high) = squares[0] - squares[1], rows["uniform"]["test_interval"]
    assert (low + high) / 2 == pytest.approx(difference.mean(), abs=1e-5)
    assert (high - low) / 2 == pytest.approx(2 * difference.std() / np.sqrt(200), rel=0.5)


def test_cross_fitting_sees_through_weights_that_fit_noise():
    rng = np.random.default_rng(0)
    y, path = rng.normal(size=60), rng.normal(size=(200, 60))
    row = esagg.Recording(path, y).report(weighting="stack").comparison[0]
    assert row["validation"] < 0.7 * np.mean(y**2) < 0.9 * np.mean(y**2) < row["cross_fitted"]


def test_cross_fitting_keeps_queries_whole():
    data = make_data("relevance", rows=(500, 600, 200))
    for part in parts(data):
        part.group = [10] * (len(part.y) // 10)
    model = train("lightgbm", data, {"objective": "lambdarank"}, X_test=data.test.X).aggregate()
    for _, held_out, _ in model.recording.folds():
        assert set(np.bincount(held_out.targets.group)) == {10}
    assert model.report(data.test.y, group=data.test.group).to_dict()["metric"] == "ndcg@5"
    with pytest.raises(ValueError, match="group="):
        model.report(data.test.y)


def test_report_prints_renders_and_is_plain_json(task):
    report = report_of(healthy_data(task))
    assert "flatters" in str(report) and "<table>" in report._repr_html_()
    plain = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert plain == report.to_dict()
    assert all(isinstance(value, int | float) for value in plain["metrics"].values())
    trees, losses = ([row[key] for row in report.budgets] for key in ("trees", "validation"))
    assert trees == sorted(trees) and losses[0] > losses[-1] == report.comparison[0]["validation"]


def test_eta_sweep_runs_from_uniform_to_the_best_checkpoint():
    report = report_of(healthy_data())
    rows = {row["model"]: row for row in report.comparison}
    uniform, best = report.eta_sweep([0, 1e9])
    assert (uniform["test"], best["test"]) == pytest.approx(
        (rows["uniform"]["test"], rows["best"]["test"])
    )
    spread = [row["effective_checkpoints"] for row in report.eta_sweep()]
    assert spread == sorted(spread, reverse=True) and spread[-1] < 1.01


def test_users_text_stays_text():
    def loss(y, z):
        return (y - z) ** 2

    loss.__name__ = r"<script>$\nope{$"
    report = esagg.Recording(
        np.random.default_rng(0).normal(size=(4, 30)), np.zeros(30), loss=loss
    ).report()
    assert "<script>" not in report._repr_html_() and "&lt;script&gt;" in report._repr_html_()
    figure = report.plot()[0, 0].figure
    figure.canvas.draw()
    assert figure.axes[0].get_ylabel().startswith(loss.__name__)
    plt.close(figure)


def test_plot_draws_into_the_axes_it_is_given():
    report = report_of(healthy_data("multiclass"))
    figure, axes = plt.subplots(1, 4)
    assert all(a is b for a, b in zip(report.plot(axes), axes, strict=True))
    level = axes[0].lines[1].get_ydata()[0]
    assert level == pytest.approx(report.comparison[0]["validation"])
    assert axes[2].lines[0].get_ydata()[0] == pytest.approx(1) and len(axes[3].images) == 1
    alone = figure.add_subplot()
    assert report.plot(alone) is alone and alone.get_title() == "Loss"
    with pytest.raises(ValueError, match="up to four panels"):
        report.plot([*axes, alone])
    plt.close(figure)


def test_test_labels_need_test_rows():
    data = make_data()
    with pytest.raises(ValueError, match="X_test"):
        train("lightgbm", data).aggregate().report(data.test.y)
    with pytest.raises(ValueError, match="200 rows of predictions but 300 labels"):
        train("lightgbm", data, X_test=data.test.X).aggregate().report(data.valid.y)


@pytest.mark.parametrize("seed", range(3))
def test_healthy_run_gets_no_diagnosis(task, seed):
    assert report_of(healthy_data(task, seed)).diagnoses == {}


def leaky():
    data = healthy_data()
    data.valid.X[:900], data.valid.y[:900] = data.train.X[:900], data.train.y[:900] + 0.01
    return report_of(data, rounds=300)


CASES = {
    "not_converged": lambda: report_of(healthy_data(), {"learning_rate": 0.02}, 40),
    "small_validation": lambda: report_of(make_data(rows=(1000, 60, 500))),
    "curves_disagree": leaky,
    "one_checkpoint": lambda: report_of(healthy_data(), weighting=esagg.Softmax(1e9)),
    "bad_early_checkpoints": lambda: report_of(
        healthy_data(), {"learning_rate": 0.05}, weighting=esagg.Softmax(1.0)
    ),
    "too_alike": lambda: report_of(healthy_data(), rounds=40, schedule=[38, 39, 40]),
    "sparse_schedule": lambda: report_of(
        healthy_data(), rounds=300, stop=None, schedule=[1, 25, 300]
    ),
}


@pytest.mark.parametrize("code", CASES)
def test_each_diagnosis_fires_on_a_case_built_for_it(code):
    report = CASES[code]()
    assert report.diagnoses[code][:40] in str(report)
