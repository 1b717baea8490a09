"""Stored predictions of each call, so that a change which moves a result shows at once.

After a change that is meant to move them, or on new releases of the frameworks:

    PYTHONPATH=tests python tests/golden/test_golden.py
"""

import json
from importlib.metadata import version
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from kit import assert_close, containers, make_data, parts, train

import esagg_callbacks as esagg

STORED = Path(__file__).with_name("predictions.json")
FRAMEWORKS = ("lightgbm", "xgboost", "catboost")
# family: (its kind of labels, its parameters in each framework)
FAMILIES = {
    "squares": ("regression", {}, {}, {}),
    "quantile": (
        "regression",
        {"objective": "quantile", "alpha": 0.8},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        {"loss_function": "Quantile:alpha=0.8"},
    ),
    "count": (
        "count",
        {"objective": "poisson"},
        {"objective": "count:poisson"},
        {"loss_function": "Poisson"},
    ),
    "binary": ("binary", {}, {}, {}),
    "multiclass": ("multiclass", {}, {}, {}),
    "ranking": (
        "relevance",
        {"objective": "lambdarank"},
        {"objective": "rank:ndcg"},
        {"loss_function": "QueryRMSE"},
    ),
    "survival": ("signed_time", None, {"objective": "survival:cox"}, None),
}
# job: (its kind of labels, the estimator's parameters)
JOBS = {
    "squares": ("regression", {}),
    "quantiles": ("regression", {"objective": "quantile@0.2,0.8"}),
    "huber": ("regression", {"objective": "huber@1"}),
    "count": ("count", {"objective": "poisson"}),
    "binary": ("binary", {}),
    "multiclass": ("multiclass", {}),
    "best": ("regression", {"preset": "best", "max_rounds": 150, "validation_fraction": 0.3}),
}
EXTRAS = ("plain", "weights", "offsets")
CASES = [
    f"{framework}-{family}-{extra}"
    for (place, framework), family, extra in product(enumerate(FRAMEWORKS, 1), FAMILIES, EXTRAS)
    if FAMILIES[family][place] is not None
]
CASES += [f"preset-{job}-{extra}" for job, extra in product(JOBS, EXTRAS) if job != "best"]
CASES += ["preset-best-offsets"]


def rows_for(kind, extra):
    data = make_data(kind, rows=(200, 100, 5))
    for part in parts(data):
        part.group = [10] * (len(part.y) // 10) or [5] if kind == "relevance" else None
        if extra == "weights" and part.group:
            part.group_weight = 1.0 + np.arange(len(part.group)) % 3
        elif extra == "weights":
            part.weight = 1.0 + (part.X[:, 4] > 0) * 2
        elif extra == "offsets":
            part.offset = part.X[:, 2:] / 3 if kind == "multiclass" else part.X[:, 4] / 2
    return data


def of_framework(framework, family, extra):
    kind, *params = FAMILIES[family]
    data = rows_for(kind, extra)
    if framework == "catboost" and family == "ranking" and extra == "weights":
        for part in parts(data):  # a Pool shows nobody its group weights
            part.weight, part.group_weight = np.repeat(part.group_weight, part.group), None
    model = train(framework, data, params[FRAMEWORKS.index(framework)], 15).aggregate()
    sets = containers(framework, data)
    models = model, esagg.refine(model, *sets), esagg.refit(model, *sets)
    return [each.predict(data.test.X, raw=True, offset=data.test.offset) for each in models]


def of_preset(job, extra):
    kind, params = JOBS[job]
    data = rows_for(kind, extra)
    classifies = kind in ("binary", "multiclass")
    estimator = esagg.AggregatedClassifier if classifies else esagg.AggregatedRegressor
    rows = data.train
    fitted = estimator(random_state=0, **params).fit(
        rows.X, rows.y, rows.weight, offset=rows.offset
    )
    return fitted.booster_.predict(data.test.X, raw=True, offset=data.test.offset)


def predictions(case):
    source, *rest = case.split("-")
    return np.array(of_preset(*rest) if source == "preset" else of_framework(source, *rest), float)


@pytest.mark.parametrize("case", CASES)
def test_predictions_are_the_stored_ones(case):
    stored, (source, job, _) = json.loads(STORED.read_text()), case.split("-")
    used = FRAMEWORKS if job == "best" else [source.replace("preset", "lightgbm")]
    if any(version(name) != stored["releases"][name] for name in used):
        pytest.skip("another release of the framework grows other trees")
    assert_close(predictions(case), stored[case], 1e-4)


if __name__ == "__main__":
    found = {"releases": {name: version(name) for name in FRAMEWORKS}}
    found |= {case: predictions(case).round(6).tolist() for case in CASES}
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in found.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
