"""Our reading of XGBoost's binary model, against its own JSON."""

import json

import numpy as np
import pytest
import xgboost as xgb
from kit import make_data, train

from esagg_callbacks.frameworks.xgboost import binary, document


@pytest.fixture(scope="module")
def booster():
    booster = train("xgboost", make_data("multiclass", frame=True), rounds=50).booster
    booster.set_attr(trees="an attribute may have any name")
    return booster


def test_trees_hold_what_the_json_holds(booster):
    ours = document.forest(binary.loads(document.content_of(booster)))["trees"]
    theirs = document.forest(json.loads(booster.save_raw("json")))["trees"]
    for tree, expected in zip(ours, theirs, strict=True):
        for name in expected.keys() - {"id", "tree_param"}:
            np.testing.assert_array_equal(tree[name], np.array(expected[name], tree[name].dtype))


def test_written_model_is_the_same_to_xgboost(booster):
    content = document.content_of(booster)
    model = binary.loads(content)
    model = document.with_trees(model, document.forest(model)["trees"])
    again, expected = (xgb.Booster(model_file=bytearray(c)) for c in (binary.dumps(model), content))
    assert again.save_raw("json") == expected.save_raw("json")


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.99, 0.9999])
def test_model_that_is_cut_short_is_refused(booster, share):
    content = document.content_of(booster)
    with pytest.raises(ValueError, match="whole XGBoost model"):
        binary.loads(content[: int(share * len(content))])
