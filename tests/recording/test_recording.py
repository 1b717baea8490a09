import zipfile

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

import esagg_callbacks as esagg

rng = np.random.default_rng(0)
SIGNAL, NOISE = rng.normal(size=(2, 500))
Y = SIGNAL + rng.normal(size=500)
PATH = np.array(
    [SIGNAL * t / (1 + t) + NOISE * t / 12 + rng.normal(size=500) / 9 for t in range(1, 13)]
)
LOSSES = ((PATH - Y) ** 2).mean(axis=1)


@pytest.mark.parametrize(
    ("weighting", "expected"),
    [
        (esagg.Softmax(eta=1.0), np.exp(-LOSSES)),
        (esagg.Softmax(eta="variance"), np.exp(-LOSSES / (2 * LOSSES.var()))),
        ("softmax", np.exp(-500 * LOSSES / (2 * LOSSES.min()))),
        ("rank", 1 / (LOSSES.argsort().argsort() + 1)),
        ("uniform", np.ones(12)),
        ("best", LOSSES.min() == LOSSES),
        ("ema", 0.8 ** np.arange(12)[::-1]),
        (esagg.EMA(0.5), 0.5 ** np.arange(12)[::-1]),
        (lambda recording: 1 / recording.losses, 1 / LOSSES),
    ],
)
def test_weightings_follow_their_formulas(weighting, expected):
    weights = esagg.Recording(PATH, Y).weights(weighting)
    np.testing.assert_allclose(weights, expected / expected.sum(), rtol=1e-9)


def test_searching_weightings_beat_the_best_checkpoint():
    recording = esagg.Recording(PATH, Y)
    stack, greedy, auto, cv = (
        np.mean((recording.blend(recording.weights(w)) - Y) ** 2)
        for w in ("stack", "greedy", "auto", esagg.Softmax("cv"))
    )
    assert stack <= min(greedy, auto, cv) and max(greedy, auto, cv) < LOSSES.min()


def test_default_drops_a_tail_that_buys_next_to_nothing():
    residual = Y - esagg.Recording(PATH, Y).weights("stack") @ PATH
    wild = np.cos(np.arange(500.0))
    wild -= residual * (wild @ residual) / (residual @ residual)  # no use, and no harm at first
    recording = esagg.Recording([*PATH, Y - residual + wild + residual / 1000], Y)
    assert recording.weights("stack")[-1] > 0 and recording.weights()[-1] == 0


def test_start_follows_the_direction_of_the_steps():
    rising = esagg.Recording(PATH, Y, steps=np.arange(10, 130, 10))
    falling = esagg.Recording(PATH, Y, steps=np.geomspace(100, 0.01, 12))
    assert (rising.weights("uniform", start=45) > 0).tolist() == [False] * 4 + [True] * 8
    assert np.array_equal(falling.weights("uniform", start=1) > 0, falling.steps <= 1)
    with pytest.raises(ValueError, match="past the last"):
        rising.weights(start=500)


def test_a_weight_of_two_is_a_row_given_twice():
    counts = np.arange(500) % 3
    weighted = esagg.Recording(PATH, Y, sample_weight=counts)
    repeated = esagg.Recording(PATH.repeat(counts, axis=1), Y.repeat(counts))
    np.testing.assert_allclose(weighted.weights("stack"), repeated.weights("stack"), atol=1e-7)


def test_labels_probabilities_and_columns_give_the_result_of_clean_input():
    expected = esagg.Recording(PATH, Y > 0, loss="log_loss").weights()
    names = np.where(Y > 0, "yes", "no")
    two_columns = np.stack([expit(-PATH), expit(PATH)], axis=2)
    for predictions, y, raw in [
        (PATH.tolist(), names.tolist(), None),
        (PATH[..., None], np.sign(Y)[:, None], None),
        (expit(PATH), (Y > 0) + 1, False),
        (two_columns, names, False),
    ]:
        weights = esagg.Recording(predictions, y, loss="log_loss", raw=raw).weights()
        np.testing.assert_allclose(weights, expected, atol=1e-6)
    with pytest.raises(ValueError, match="raw=False if they are probabilities"):
        esagg.Recording(expit(PATH), names, loss="log_loss")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((PATH.T, Y), {}, "12 rows of predictions but 500 labels"),
        ((PATH[0], Y), {}, "must have shape"),
        (([PATH[0], PATH[1][:9]], Y), {}, "must have shape"),
        ((PATH, Y), {"steps": [1, 2]}, "12 numbers"),
        ((PATH, Y), {"steps": [1, 3, 2] * 4}, "keep rising"),
        ((PATH, Y), {"test_predictions": PATH[:3]}, "3 checkpoints"),
        ((PATH, Y), {"loss": "poisson"}, "not negative"),
        ((PATH, Y), {"loss": "log_loss"}, "labels"),
        ((PATH, Y), {"loss": "quantile@2"}, "between 0 and 1"),
    ],
)
def test_bad_input_names_the_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        esagg.Recording(*arguments, **options)


@pytest.mark.parametrize("result", [np.ones(3), -np.ones(12), np.zeros(12), np.full(12, np.nan)])
def test_a_weighting_function_is_checked(result):
    with pytest.raises(ValueError, match="weighting's result"):
        esagg.Recording(PATH, Y).weights(lambda recording: result)


def test_filling_step_by_step_stops_early_and_equals_the_whole():
    recording, buffer = esagg.Recording(None, Y, stop=esagg.Patience(2)), np.empty(500)
    for predictions in PATH:
        buffer[:] = predictions
        with pytest.raises(ValueError, match=r"shape|rows"):
            recording.add(predictions[:5], test_predictions=buffer[:9])
        if recording.add(buffer, test_predictions=buffer[:9]):
            break
    count = len(recording)
    assert count == LOSSES[:count].argmin() + 3 < 12
    weights = recording.weights()
    np.testing.assert_allclose(weights, esagg.Recording(PATH[:count], Y).weights())
    np.testing.assert_allclose(recording.blend(weights, test=True), weights @ PATH[:count, :9])


def test_saved_recording_comes_back_whole_and_can_be_continued(tmp_path):
    names, path = np.where(Y > 0, "ja", "nö"), tmp_path / "recording"
    options = {
        "loss": "log_loss",
        "metric": "auc",
        "sample_weight": 1 + Y**2,
        "stop": esagg.Patience(1),
    }
    saved = esagg.Recording(
        PATH[:11], names, steps=-np.arange(11.0), test_predictions=PATH[:11, :50], **options
    )
    saved.save(path)
    loaded = esagg.Recording.load(path)
    assert loaded.report(names[:50]).to_dict() == saved.report(names[:50]).to_dict()
    assert loaded.add(SIGNAL, step=-20, test_predictions=SIGNAL[:50]) is True
    assert all(name.endswith((".npy", ".json")) for name in zipfile.ZipFile(path).namelist())
    with pytest.raises(ValueError, match="not a saved model"):
        esagg.AggregatedBooster.load(path)


def test_function_is_not_saved_and_must_be_given_again(tmp_path):
    def cubic(y, z):
        return np.abs(y - z) ** 3

    saved = esagg.Recording(PATH, Y, loss=cubic)
    saved.save(tmp_path / "recording")
    with pytest.raises(ValueError, match="Pass loss= again"):
        esagg.Recording.load(tmp_path / "recording")
    assert np.array_equal(
        esagg.Recording.load(tmp_path / "recording", loss=cubic).weights(), saved.weights()
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_order_metrics_equal_scikit_learns(weighted):
    weight = 1 + NOISE**2 if weighted else None
    tied, three = PATH[3].round(1), PATH[:3].T * [1, 0, -1]
    classes, grades = np.digitize(-Y, [-0.5, 0.5]), np.digitize(Y, [0, 1, 2])

    def ours(name, predictions, y, **options):
        recording = esagg.Recording([predictions], y, metric=name, **options)
        return pytest.approx(-recording.scores[0])

    options = {"loss": "log_loss", "sample_weight": weight}
    assert ours("auc", tied, Y > 0, **options) == metrics.roc_auc_score(
        Y > 0, tied, sample_weight=weight
    )
    assert ours("average_precision", tied, Y > 0, **options) == metrics.average_precision_score(
        Y > 0, tied, sample_weight=weight
    )
    assert ours("auc", three, classes, **options) == metrics.roc_auc_score(
        classes, softmax(three, axis=1), multi_class="ovr", sample_weight=weight
    )
    queries = np.arange(500) % 25
    by_query = [values.reshape(20, 25).T for values in (2.0**grades - 1, PATH[3])]
    assert ours("ndcg@5", PATH[3], grades, group=queries) == metrics.ndcg_score(*by_query, k=5)
