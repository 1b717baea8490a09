"""Training afresh with the parameters that a CatBoost model records."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from ...core.checks import Array
from ...core.loss.targets import Targets
from ...exceptions import UnsupportedError
from ...trees.protocol import Facts
from .features import pool_arguments
from .library import catboost

# What tied the run to its validation set, its files or its log.
_OF_THE_RUN = (
    *("od_type", "od_wait", "od_pval", "eval_metric", "custom_metric", "eval_fraction"),
    *("verbose", "metric_period", "save_snapshot", "snapshot_file", "train_dir", "callbacks"),
    *("best_model_min_trees", "target_border", "class_names"),
)


def require_joinable(pool: catboost.Pool) -> None:
    derived = pool.get_cat_feature_indices() + pool.get_text_feature_indices()
    if derived or pool.get_embedding_feature_indices() or pool.is_quantized() or pool.num_pairs():
        raise UnsupportedError(
            "CatBoost cannot join Pools that are quantized or hold categories, text, embeddings or "
            "pairs. Pass train and valid as (X, y) or (X, y, sample_weight), or new_trees=False."
        )


def parameters_of(model: catboost.CatBoost, rounds: int, threads: int | None) -> dict[str, Any]:
    given, resolved = json.loads(model.get_metadata()["params"]), model.get_all_params()
    params = {k: v for k, v in given.get("flat_params", {}).items() if k not in _OF_THE_RUN}
    # Left automatic, these would follow the rounds and the rows.
    params |= {name: resolved[name] for name in ("loss_function", "learning_rate")}
    params |= {"iterations": rounds, "use_best_model": False, "logging_level": "Silent"}
    return params | {"allow_writing_files": False} | ({"thread_count": threads} if threads else {})


def retrain(
    model: catboost.CatBoost,
    facts: Facts,
    rows: Any,
    targets: Targets,
    offset: Array | None,
    rounds: int,
    threads: int | None,
) -> catboost.CatBoost:
    params = parameters_of(model, rounds, threads)
    y = np.where(np.isinf(targets.y), -1, targets.y)
    if facts.labels is not None:
        y, params["class_names"] = y.astype(int), list(range(len(facts.labels)))
    pool = catboost.Pool(
        rows,
        y,
        weight=targets.weight,
        group_id=targets.group,
        baseline=offset,
        feature_names=list(model.feature_names_),
        **pool_arguments(facts.schema),
    )
    fresh = catboost.CatBoost(params).fit(pool)
    if "class_params" in model.get_metadata():
        fresh.get_metadata()["class_params"] = model.get_metadata()["class_params"]
    return fresh
