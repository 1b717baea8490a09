"""A student: a small model that is fitted to a teacher's margins, on rows made from the user's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..core.checks import Array
from ..core.options import Options
from ..core.tuning import TUNED
from ..exceptions import UnsupportedError
from ..leaves.compression import Student, node_sums
from ..leaves.imitation import Imitation
from ..leaves.mixing import mixed_rows, partners, pooled
from ..leaves.rows import looked_up
from ..trees import Prefix, Rows, Schema, Table, Trees
from ..trees.fingerprint import newest
from ..trees.registry import trainer_of
from ..trees.tables import is_sparse
from ..trees.trainer import Plan
from . import explaining
from .member import Member

USUAL_LEAVES = 31  # at least, where no run of the user's sets the size of a tree
_PARTNER_TREES = 8  # the teacher's first, which split on what matters most
_FEWEST_ROWS, _JUDGING_ROWS = 100, 2000
_COPIES = 4  # of the features, that are alive at one time
_WORKING_BYTES = 100  # for each row and output


@dataclass(frozen=True)
class Teacher:
    """In the rows that it is given, `X` is a `Table`."""

    members: Sequence[Member]
    margins: Callable[[Table, Any], Array]  # of those features, with that offset

    @cached_property
    def template(self) -> Trees:
        """The member whose framework, columns and constraints the student has."""
        shares: dict[str, float] = {}
        for member in self.members:
            shares[member.framework] = shares.get(member.framework, 0) + member.share
        chosen = max(self.members, key=lambda each: (shares[each.framework], each.share)).tapered
        named = (each.trees.recipe.labels for each in self.members)
        return chosen.with_labels(next((each for each in named if each is not None), None))

    @property
    def no_offset(self) -> int | None:
        return 0 if self.template.recipe.needs_offset else None

    def pool(self, sets: Sequence[Rows]) -> Rows:
        """As one set, with every column that a member reads. Rows without weight are left out."""
        schemas = [member.trees.recipe.schema for member in self.members]
        tables = [rows.X for rows in sets]
        has_all = explaining.has_widest(self.members)
        X = pooled(explaining.widest(schemas).given if has_all else Schema.learn(tables[0]), tables)
        weights = [
            np.ones(rows.X.shape[0]) if rows.sample_weight is None else rows.sample_weight
            for rows in sets
        ]
        offset = None if sets[0].offset is None else np.concatenate([each.offset for each in sets])
        rows = Rows(X, None, np.concatenate(weights), offset)
        is_used = rows.sample_weight > 0
        return rows if is_used.all() else rows.take(np.flatnonzero(is_used))

    def student(self, rows: Rows, leaves: int, options: Options, described: Any = None) -> Member:
        """Its nodes count the `described` rows, which by default are those that it learns from."""
        template, rounds = self.template, options.max_rounds
        assert rounds is not None
        with tqdm(total=rounds, desc="Compressing", disable=not options.verbose) as bar:
            X, goal = self._labelled(self._made(rows, rounds, options))
            unused = explaining.unused_columns(self.members, template.recipe.schema)
            plan = Plan(leaves, goal.damping, unused, goal.goal, options.seed % 2**31)
            grower = trainer_of(template.framework).grower(template, X, plan)
            signs = template.monotone()
            del X
            kept, values = Student(grower, goal, any(signs), options.seed).fit(rounds, bar)
        grown = grower.trees(kept).with_threads(template.threads)
        shape, rows = grown.leaves(grown.n_rounds), described or rows
        values = shape.of_nodes(values)
        values[0] -= shape.intercept[:, None]
        data = grown.prepare(rows.X, self.no_offset)
        sums = node_sums(shape, data, rows.sample_weight, options.memory_limit)
        trees = shape.model(values, grown.n_rounds, sums).with_threads(template.threads)
        recipes = [member.trees.recipe.for_other_trees() for member in self.members]
        alike = (each for each in recipes if each.schema == template.recipe.schema)
        learned = newest(fingerprint for each in alike for fingerprint in each.learned)
        trees = trees.having(monotone=signs, learned=learned, inherited=0, intact=0)
        return Member(trees, [Prefix(trees.n_rounds)], np.ones(1), is_tapered=True)

    def closest(self, candidates: Sequence[Trees], rows: Rows, seed: int) -> int:
        """The one that differs least from the teacher, on made rows that none has seen."""
        rng, count = np.random.default_rng([seed, 1]), rows.X.shape[0]
        some = rows.take(np.sort(rng.choice(count, min(count, 4 * _JUDGING_ROWS), replace=False)))
        made = self._mixed(some, _JUDGING_ROWS / some.X.shape[0], rng)
        goal = self._goal(made, self._margins_of(made))
        found = (each.predict(made.X, self.no_offset, True) for each in candidates)
        return int(np.argmin([goal.distance(each.reshape(len(each), -1).T) for each in found]))

    def _made(self, rows: Rows, rounds: int, options: Options) -> Iterator[Rows]:
        """The user's own rows, and then copies with features from similar rows."""
        rng, own = np.random.default_rng(options.seed), rows.X.shape[0]
        thirst = trainer_of(self.template.framework).grower.habits.thirst
        enough = thirst * min(TUNED.made_rows, TUNED.most_copies * own)
        wanted = max(enough, TUNED.fewest_copies * own)
        copies = min(wanted, self._most_rows(rows.X, rounds, options.memory_limit)) / own
        yield rows if copies >= 1 else rows.take(np.flatnonzero(rng.random(own) < copies))
        if copies > 1 + 1 / own:
            yield self._mixed(rows, copies - 1, rng)

    def _mixed(self, rows: Rows, copies: float, rng: np.random.Generator) -> Rows:
        template, count = self.template, rows.X.shape[0]
        try:
            leaves = template.leaves(min(_PARTNER_TREES, template.n_rounds))
            data = template.prepare(rows.X, self.no_offset)
            found = looked_up(leaves, data, count, slice(None), 0)
            numbers = np.concatenate([part for _, part in found]).reshape(-1, count)
        except UnsupportedError:  # then any row is a partner
            numbers = np.zeros((1, count), int)
        wanted = round(copies * count)
        chosen = [np.sort(rng.permutation(count)[:left]) for left in range(wanted, 0, -count)]
        places, others = np.concatenate(chosen), [partners(numbers, each, rng) for each in chosen]
        X = mixed_rows(rows.X, places, np.concatenate(others), rng)
        return replace(replace(rows, X=np.empty(count)).take(places), X=X)

    def _most_rows(self, X: Table, rounds: int, memory_limit: int) -> int:
        cells = 1.5 * X.native.nnz / X.shape[0] if is_sparse(X.native) else X.shape[1]
        output_bytes = self.template.recipe.outputs * (rounds + _WORKING_BYTES)
        row_bytes = int(8 * _COPIES * cells) + output_bytes
        if memory_limit < (needed := _FEWEST_ROWS * row_bytes):
            raise ValueError(f"Compressing needs a memory_limit of at least {needed} bytes.")
        return memory_limit // row_bytes

    def _margins_of(self, rows: Rows) -> Array:
        return self.margins(rows.X, self.no_offset).reshape(rows.X.shape[0], -1).astype(float)

    def _goal(self, rows: Rows, margins: Array) -> Imitation:
        offset = 0.0 if rows.offset is None else rows.offset.reshape(len(margins), -1).T
        objective = self.template.recipe.objective
        return Imitation.of(objective, np.ascontiguousarray(margins.T), rows.sample_weight, offset)

    def _labelled(self, sets: Iterator[Rows]) -> tuple[Any, Imitation]:
        template, parts = self.template, []
        for rows in sets:
            X = template.training_input(rows.X, template.prepare(rows.X, self.no_offset))
            parts.append(replace(rows, X=X, y=self._margins_of(rows)))
        rows = Rows.joined(parts)
        return rows.X, self._goal(rows, rows.y)


def usual_leaves(trees: Trees, rounds: int) -> int:
    """Of a tree in those first rounds. A student keeps to that, so that leaves shrink too."""
    counts = trees.leaves(min(rounds, trees.n_rounds)).counts
    return round(max(counts.mean(), np.median(counts), 2))  # a few stunted trees lower the mean
