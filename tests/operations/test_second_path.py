"""The second path against a slow reference of the method in docs/refining.md."""

import math
from collections import defaultdict

import numpy as np
import pytest
from kit import assert_close, make_data, pairs, train

import esagg_callbacks as esagg

RATE, INNER_SHARE, PRIOR_ROWS = 0.2, 0.7, 60


def slopes(kind, z, y, weight):
    if kind == "regression":
        return 2 * weight * (z - y), 2 * weight
    p = 1 / (1 + np.exp(-z))
    return weight * (p - y), weight * p * (1 - p)


def nodes_above(node, above=()):
    """For each leaf of a dumped tree, the inner nodes that lead to it from the root."""
    if "split_index" not in node:
        return {node["leaf_index"]: above}
    above = (*above, node["split_index"])
    return nodes_above(node["left_child"], above) | nodes_above(node["right_child"], above)


def newton_steps(tree, leaves, gradient, curvature, prior):
    """For each leaf, a mix of its own step and the mean step of the nodes above it."""
    by_leaf, by_node = defaultdict(lambda: [0.0, 0.0]), defaultdict(lambda: [0.0, 0.0])
    for leaf, g, h in zip(leaves, gradient.tolist(), curvature.tolist(), strict=True):
        by_leaf[leaf][0] += g
        by_leaf[leaf][1] += h
    for leaf, nodes in tree.items():
        for node in nodes:
            by_node[node][0] += by_leaf[leaf][0]
            by_node[node][1] += by_leaf[leaf][1]
    steps = {}
    for leaf, (_root, *nodes) in tree.items():
        own, *above = (-g / (h + prior) for g, h in [by_leaf[leaf], *map(by_node.get, nodes)])
        steps[leaf] = (1 - INNER_SHARE) * own + INNER_SHARE * np.mean(above) if above else own
    return steps


def reference(booster, data, best, rounds, random_state):
    """The validation margins by the number of visits, at each checkpoint."""
    trees = [nodes_above(t["tree_structure"]) for t in booster.dump_model()["tree_info"][:rounds]]
    trained, held_out = (booster.predict(X, pred_leaf=True).T.tolist() for X, _ in pairs(data))
    y, weight = data.train.y, data.train.weight
    haste = min(max(math.sqrt(len(y) / 10_000), 1), 3)
    marks = [1, *(round(times * max(best / haste, 16)) for times in (0.5, 1, 2, 4, 8))]

    rng = np.random.default_rng(np.random.default_rng(random_state).integers(2**32))
    visits = []
    while len(visits) < marks[-1]:
        visits += rng.permutation(rounds).tolist()

    mean = np.average(y, weights=weight)
    constant = mean if data.kind == "regression" else math.log(mean / (1 - mean))
    z, z_valid = np.full(len(y), constant), np.full(len(data.valid.y), constant)
    first_curvature, checkpoints = slopes(data.kind, z, y, weight)[1], {}
    for done, k in enumerate(visits[: marks[-1]], start=1):
        gradient, curvature = slopes(data.kind, z, y, weight)
        # A prior row's curvature is the geometric mean of a row's at the start and now.
        prior = PRIOR_ROWS * math.sqrt(
            first_curvature[weight > 0].mean() * curvature[weight > 0].mean()
        )
        steps = newton_steps(trees[k], trained[k], gradient, curvature, prior)
        z = z + RATE * haste * np.array([steps[leaf] for leaf in trained[k]])
        z_valid = z_valid + RATE * haste * np.array([steps[leaf] for leaf in held_out[k]])
        if done in marks:
            checkpoints[done] = z_valid
    return checkpoints


def compare(data, params, rounds, random_state=0):
    """Gives the best round, and the number of rounds that the path keeps to."""
    run = train("lightgbm", data, params, rounds, schedule=list(range(1, 41)), weighting="best")
    best = int(next(iter(run.log.values())).argmin()) + 1
    kept, (trained, valid) = min(2 * best + 50, rounds), pairs(data)
    sets = (*trained, data.train.weight), (*valid, np.ones(len(data.valid.y)))
    recording = esagg.refine(run.aggregate(), *sets, random_state=random_state).recording
    expected, second = reference(run.booster, data, best, kept, random_state), recording.paths == 1
    assert recording.steps[second].tolist() == list(expected)
    assert_close(recording.predictions[second], list(expected.values()), 1e-9)
    return best, kept


@pytest.mark.parametrize("kind", ["regression", "binary"])
@pytest.mark.parametrize("weighted", [False, True])
def test_checkpoints_are_those_of_the_reference(kind, weighted):
    data = make_data(kind, rows=(300, 200, 1))
    data.train.weight = np.arange(300) % 4 * 1.0 if weighted else np.ones(300)
    best, kept = compare(data, {"learning_rate": 0.08}, 40, random_state=int(weighted))
    assert best > 16 and kept == 40


@pytest.mark.parametrize("kind", ["regression", "binary"])
def test_an_early_best_round_leaves_out_the_late_trees(kind):
    data = make_data(kind, rows=(300, 200, 1))
    data.train.weight = np.ones(300)
    best, kept = compare(data, {"learning_rate": 0.5}, 90)
    assert best < 16 and kept < 90


def test_many_rows_take_fewer_and_longer_steps():
    data = make_data(rows=(12_100, 200, 1))
    data.train.weight = np.ones(12_100)
    assert compare(data, {"num_leaves": 5}, 20) == (20, 20)
