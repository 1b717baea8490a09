import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from kit import assert_close
from sklearn import datasets
from sklearn.metrics import log_loss

import esagg_callbacks as esagg

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run an example in an empty folder, and give its variables and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        variables = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return variables, capsys.readouterr().out

    return run


def decimals(text):
    return [float(number) for number in re.findall(r"\d+\.\d+(?:e-\d+)?", text)]


def test_quickstart_gains_on_early_stopping(run):
    stopped, *ours = decimals(run("quickstart")[1])
    assert len(ours) == 3 and max(ours) < stopped


def test_tutorial_runs_from_top_to_bottom(run, monkeypatch):
    # Each class has trees of its own, so half the digits take a quarter of the time.
    monkeypatch.setattr(datasets, "load_digits", partial(datasets.load_digits, n_class=5))
    page, found = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), found)
    X, y, final = found["X_test"], found["y_test"], found["final"]
    assert_close(found["probabilities"], final.predict(X))
    loss = {
        name: log_loss(y, found[name].predict_proba(X))
        for name in ("stopped", "classifier", "final")
    }
    assert loss["final"] < loss["classifier"] < loss["stopped"]
    assert found["callback"].rounds[0] > final.members[0].n_rounds  # the warm start has inherited
    assert found["adjusted"].n_trees <= final.n_trees


def test_intervals_cover_most_rows_and_follow_the_noise(run):
    found = run("intervals")[0]
    assert 0.7 < found["covered"].mean() < 0.85 and (found["low"] <= found["high"]).all()
    assert np.corrcoef(found["high"] - found["low"], found["X_test"][:, 1])[0, 1] > 0.7


def test_claim_counts_follow_the_exposure_and_the_true_rates(run):
    found = run("claim_counts")[0]
    assert_close(found["expected"], found["rates"] * found["test"]["years"].to_numpy())
    assert found["expected"].sum() == pytest.approx(found["test"]["claims"].sum(), rel=0.1)
    assert np.corrcoef(found["rates"], found["test"]["true rate"])[0, 1] > 0.9


def test_textbook_recipe_depends_on_the_units_and_the_default_does_not(run):
    first, second = np.reshape(decimals(run("textbook_recipe")[1].replace("eta=1.0", "")), (2, 4))
    assert first[0] != pytest.approx(second[0], rel=1e-3)
    assert first[1:] == pytest.approx(second[1:], rel=1e-3)


def test_report_is_printed_and_drawn(run):
    assert "cross fitted" in run("report")[1]
    assert Path("report.png").stat().st_size > 10_000


def test_served_files_predict_what_the_aggregate_does(run):
    pytest.importorskip("onnxmltools")
    variables, _ = run("serve")
    for served in variables["served"].values():
        np.testing.assert_allclose(
            served, variables["model"].predict(variables["X_valid"]), atol=1e-5
        )


def test_published_file_ends_as_the_final_aggregate(run):
    variables, printed = run("publish_while_training")
    published, X = esagg.AggregatedBooster.load("current.esagg"), variables["X"]
    assert len(printed.splitlines()) > 2
    assert np.array_equal(published.predict(X), variables["callback"].aggregate().predict(X))


def test_other_paths_stop_early_and_blend_well(run):
    printed = run("other_paths")[1]
    blend, best = np.reshape(decimals(printed), (4, 2)).T
    assert (blend < 1.02 * best).all() and blend.mean() < best.mean()
    assert int(re.search(r"tree +(\d+)", printed)[1]) < 29


@pytest.mark.usefixtures("few_rounds")
def test_nested_cross_validation_predicts_every_row(run):
    variables, printed = run("nested_cross_validation")
    assert variables["out_of_fold"].shape == (569, 2) and decimals(printed)[0] < 0.2


def test_two_stage_tuning_is_no_worse_than_its_best_trial(run):
    pytest.importorskip("optuna")
    single, combined = decimals(run("two_stage_tuning")[1])
    assert combined < 1.01 * single


def test_claim_rates_keep_their_exposure_and_weights_on_each_framework(run):
    found = run("claim_rates")[0]
    test, truth = found["test"], found["rate_of"](found["test"].X)
    assert list(found["rates"]) == ["LGBMRegressor", "XGBRegressor", "CatBoostRegressor"]
    for rates in found["rates"].values():
        assert rates @ np.exp(test.offset) == pytest.approx(test.y.sum(), rel=0.05)
        assert np.corrcoef(rates, truth)[0, 1] > 0.95


def test_the_small_model_beats_early_stopping_with_a_quarter_of_its_trees(run):
    (loss, trees, size), (our_loss, our_trees, our_size) = run("small_model")[0]["figures"].values()
    assert our_loss < loss and our_trees <= trees / 4 and our_size < size / 3
