"""LightGBM's model text, split so that trees can be scaled, cut and joined."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np

from ...trees import blend_mark
from ...trees.recipe import NOTE

_END = "end of trees\n"
_SCALED = re.compile(r"(\n(?:leaf_value|internal_value|shrinkage|leaf_const|leaf_coeff))=(.*)")


@dataclass(frozen=True)
class ModelText:
    head: str
    trees: tuple[str, ...]
    tail: str

    @classmethod
    def parse(cls, text: str) -> ModelText:
        body, end, tail = text.partition("\n" + _END)
        if not end or not text.startswith("tree\n"):
            raise ValueError("it does not hold a whole LightGBM model")
        head, *trees = body.split("\nTree=")
        # LightGBM aborts the process if tree_sizes is stale, and does without it.
        head = re.sub(r"\ntree_sizes=.*", "", head)
        return cls(head, tuple(tree.partition("\n")[2] for tree in trees), tail)

    def __str__(self) -> str:
        trees = "".join(f"\nTree={number}\n{tree}" for number, tree in enumerate(self.trees))
        return f"{self.head}{trees}\n{_END}{self.tail}"

    @cached_property
    def header(self) -> dict[str, str]:
        return dict(line.partition("=")[::2] for line in self.head.split("\n"))

    @cached_property
    def parameters(self) -> dict[str, str]:
        return dict(re.findall(r"^\[(\w+): (.*)\]$", self.tail, re.M))

    @cached_property
    def categories(self) -> list[list[Any]]:
        """The categories of each categorical pandas column, in the order of their codes."""
        _, found, value = self.tail.rpartition("\npandas_categorical:")
        return (json.loads(value) if found else None) or []

    @property
    def trees_per_round(self) -> int:
        return int(self.header["num_tree_per_iteration"])

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.trees_per_round

    def scaled(self, factors: np.ndarray[Any, Any]) -> ModelText:
        """A plain sum of scaled trees, also where the original averaged or rescaled them."""
        per_tree = np.repeat(factors, self.trees_per_round).tolist()
        trees = tuple(map(scale_tree, self.trees, per_tree))
        tail = re.sub(r"\[boosting: \w+\]", "[boosting: gbdt]", self.tail)
        tail = blend_mark.PATTERN.sub("", tail)
        return ModelText(self.head.replace("\naverage_output", ""), trees, tail)

    def marked(self, mark: str) -> ModelText:
        """Only parameters survive saving, and this one is read by the command line alone."""
        return replace(self, tail=self.tail.replace("\n[valid: ]", f"\n[valid: {mark}]"))

    def noted(self, note: str) -> ModelText:
        """In another such parameter."""
        line = f"\n[data: {note and f'{NOTE}/{note}'}]"
        return replace(self, tail=re.sub(r"\n\[data: .*\]", line, self.tail))

    def with_categories(self, categories: list[list[Any]]) -> ModelText:
        before = self.tail.rpartition("\npandas_categorical:")[0]
        return replace(self, tail=f"{before}\npandas_categorical:{json.dumps(categories)}\n")

    def head_for_margins(self, outputs: int) -> str:
        head = re.sub(r"\n(num_class|num_tree_per_iteration)=.*", rf"\n\1={outputs}", self.head)
        return re.sub(r"\nobjective=.*", "", head)

    def with_outputs(self, outputs: Sequence[Sequence[str]]) -> ModelText:
        """The margins of several sequences of trees. Zeros fill in for one that has fewer."""
        padded = [chain(trees, repeat(scale_tree(trees[0], 0))) for trees in outputs]
        in_turn = tuple(next(each) for _ in range(max(map(len, outputs))) for each in padded)
        return ModelText(self.head_for_margins(len(outputs)), in_turn, self.tail)

    def with_trees(self, trees: Iterable[str]) -> ModelText:
        return replace(self, trees=tuple(trees))


def scale_tree(tree: str, factor: float) -> str:
    def scale_line(line: re.Match[str]) -> str:
        # Splitting at single spaces keeps the gaps that mark linear leaves without coefficients.
        return f"{line[1]}={' '.join([n and repr(float(n) * factor) for n in line[2].split(' ')])}"

    return tree if factor == 1 else _SCALED.sub(scale_line, tree)


def field(tree: str, name: str) -> list[str]:
    return f"\n{tree}".partition(f"\n{name}=")[2].partition("\n")[0].split()
