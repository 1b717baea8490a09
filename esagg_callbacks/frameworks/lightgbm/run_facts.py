"""What a run's Datasets and its scikit-learn wrapper know, and the model does not."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.checks import Array, flat_column
from ...core.loss.losses import Loss
from ...core.loss.scoring import Objective
from ...core.loss.targets import Targets, encode_labels, join_targets
from ...exceptions import UnsupportedError
from ...trees.protocol import Facts
from ...trees.tables import as_table, is_pandas
from .datasets import dataset_contents
from .library import lgb
from .model_text import ModelText
from .scoring import as_trained, with_class_weights
from .trees import LightGBMTrees


def labels_of(dataset: lgb.Dataset, fit: dict[str, Any]) -> Array:
    """Numbered as in training. LightGBM 4.7 hands `eval_y` on without encoding it.

    `fit` holds the variables of the wrapper's method, if there is one.
    """
    labels, wrapper, given = dataset.get_label(), fit.get("self"), fit.get("eval_y")
    if isinstance(wrapper, lgb.LGBMClassifier) and given is not None:
        classes = wrapper._classes  # `classes_` raises until it is fitted
        for each in map(flat_column, given if isinstance(given, tuple) else (given,)):
            numeric = each.dtype.kind in "biuf" and classes.dtype.kind in "biuf"
            if (
                numeric
                and np.isin(each, classes).all()
                and np.array_equal(each.astype("f"), labels)
            ):
                return encode_labels(each, classes)
    return labels


def run_facts(
    trees: LightGBMTrees,
    training: lgb.Dataset,
    valid: list[Targets],
    fit: dict[str, Any],
    loss: Loss | None,
) -> Facts:
    facts, rows, schema = trees.facts, dataset_contents(training), trees.facts.schema
    # The training rows are LightGBM's to check: it takes negative weights, for one.
    trained = as_trained(Targets(rows.y, rows.sample_weight), facts.objective)
    objective = trees.trained_objective(lambda: trained.class_counts(max(facts.outputs, 2)))
    objective = _with_implied_class_weights(objective, trained, join_targets(valid), facts.outputs)
    objective = objective.with_loss(loss, facts.outputs)
    if schema.unplaced and is_pandas(X := fit.get("X", training.data)):
        schema = schema.settled_by(as_table(X))
    if isinstance(fit.get("self"), lgb.LGBMClassifier) and objective.task != "regression":
        schema = replace(schema, labels=fit["self"]._classes)
    # A Dataset that has been used with init_model is left with an offset of zeros.
    return Facts(objective, facts.outputs, schema, bool(np.any(rows.offset)), facts.extras)


def require_probabilities_suffice(metric: str, outline: ModelText) -> None:
    if metric == "auc_mu" and (costs := outline.parameters["auc_mu_weights"]):
        sums = np.array(costs.split(","), float).reshape(outline.trees_per_round, -1).sum(axis=1)
        if np.ptp(sums) > 1e-9:
            raise UnsupportedError(
                "With auc_mu_weights whose rows have different sums, 'auc_mu' needs raw scores, "
                "and a callback sees only probabilities. Pass metric=, or call "
                "esagg_callbacks.aggregate."
            )


def check_validation_set(valid: lgb.Dataset, training: lgb.Dataset) -> None:
    """LightGBM itself goes on in silence in both cases."""
    ours, theirs = valid.feature_name, training.feature_name  # asking again is slow if wide
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise ValueError(
            f"The validation set has its columns in the order {ours}, but the training set has "
            f"{theirs}. LightGBM matches a Dataset's columns by position: reorder them."
        )
    if np.abs(valid.get_label()).max() >= 1e37:  # what LightGBM puts for infinity
        raise ValueError("Some of the validation labels are infinite. Drop those rows.")


def _with_implied_class_weights(
    objective: Objective, training: Targets, valid: Targets, outputs: int
) -> Objective:
    """`class_weight=` reaches LightGBM as training weights that depend on the class alone.

    Weights that undo a downsampling look the same, but leave the weighted training rows, and not
    the unweighted ones, in the validation set's proportions.
    """
    classes = max(outputs, 2)
    if objective.name not in ("binary", "multiclass", "multiclassova"):
        return objective
    if training.weight is None or valid.weight is not None:
        return objective
    labels, counts = training.y.astype(int), training.class_counts(classes)
    totals = np.bincount(labels, training.weight, classes)
    means = np.where(counts > 0, totals / np.maximum(counts, 1), 1)
    seen = valid.class_counts(classes) / len(valid)
    plain, weighted = (np.abs(n / n.sum() - seen).sum() for n in (counts, totals))
    if np.allclose(means[labels], training.weight) and plain < weighted:
        return with_class_weights(objective, means)
    return objective
