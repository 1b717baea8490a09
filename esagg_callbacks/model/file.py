"""An aggregated model as a file. See docs/file-format.md."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from ..core import archive
from ..core.checks import Array, positive_int, shares
from ..core.loss.links import Link
from ..core.loss.losses import Loss, parse_loss
from ..core.loss.scoring import Objective
from ..core.options import Blend, Options
from ..trees.protocol import Facts, Prefix
from ..trees.registry import plugin_named
from ..trees.schema import Schema
from .distillation import Fidelity
from .member import Member
from .migrations import upgrade_manifest

KIND = "model"
_FACTS = ("objective", "task", "link", "loss", "outputs", "needs_offset")


class Contents(NamedTuple):
    """All of a model that is saved."""

    members: Sequence[Member]
    blend: Blend = "margin"
    rounds: Any = None  # by default those of the members, one after another
    weights: Any = None
    fidelity: Fidelity | None = None


def to_bytes(contents: Contents, whole: bool = False) -> bytes:
    """`whole` keeps every checkpoint, so that they can be weighted again."""
    return archive.to_bytes(KIND, *encode(contents, whole))


def from_bytes(content: bytes) -> Contents:
    return decode(*archive.from_bytes(content, KIND))


def encode(contents: Contents, whole: bool = False) -> tuple[dict[str, Any], dict[str, bytes]]:
    entries, files = [], {}
    schemas: list[dict[str, Any]] = []
    for number, member in enumerate(contents.members):
        if (schema := member.trees.facts.schema.to_json()) not in schemas:
            schemas.append(schema)
        entry: dict[str, Any] = {
            "framework": member.framework,
            "file": f"member-{number}.{member.trees.file_suffix}",
            "rounds": member.rounds.tolist(),
            "weights": member.weights.tolist(),
            "schema": schemas.index(schema),
            "facts": _encode_facts(member.trees.facts),
        }
        if contents.blend == "margin" and not whole:
            trees = member.tapered
        else:  # these blends replay each checkpoint, so the trees stay as they were trained
            trees = member.trees.scaled(np.ones(member.rounds[-1] if whole else member.n_rounds))
            entry["gains"] = [prefix.gain for prefix in member.prefixes]
            entry["scales"] = [_listed(prefix.scales) for prefix in member.prefixes]
        files[entry["file"]] = trees.to_bytes()
        entries.append(entry)
    manifest = {
        "blend": contents.blend,
        "rounds": contents.rounds.tolist(),
        "weights": contents.weights.tolist(),
        "members": entries,
        "schemas": schemas,
        "fidelity": contents.fidelity and asdict(contents.fidelity),
    }
    return manifest, files


def _listed(values: Array | None) -> list[Any] | None:
    return None if values is None else values.tolist()


def _encode_loss(loss: Loss | None) -> dict[str, Any] | None:
    if loss is None or loss.function is not None:
        return None
    return {name: value for name, value in asdict(loss).items() if name != "function"}


def _decode_loss(saved: dict[str, Any] | None) -> Loss | None:
    if saved is None:
        return None
    by_class, by_output = saved["class_weights"], saved["output_weights"]
    return Loss(
        parse_loss(saved["name"]).name,
        tuple(saved["parameters"]),
        by_class and tuple(by_class),
        output_weights=by_output and tuple(map(tuple, by_output)),
    )


def _encode_facts(facts: Facts) -> dict[str, Any]:
    return {
        "objective": facts.objective.name,
        "task": facts.objective.task,
        "link": asdict(facts.objective.link),
        "loss": _encode_loss(facts.objective.loss),
        "outputs": int(facts.outputs),
        "needs_offset": facts.needs_offset,
    } | dict(facts.extras)


def _decode_facts(saved: dict[str, Any], schema: Schema) -> Facts:
    return Facts(
        Objective(
            saved["objective"],
            saved["task"],
            Link(**saved["link"]),
            _decode_loss(saved.get("loss")),
        ),
        saved["outputs"],
        schema,
        saved["needs_offset"],
        {name: value for name, value in saved.items() if name not in _FACTS},
    )


def decode(manifest: dict[str, Any], files: dict[str, bytes]) -> Contents:
    blend = Options(blend=manifest["blend"]).blend
    members, manifest = [], upgrade_manifest(manifest)
    schemas = [Schema.from_json(saved) for saved in manifest["schemas"]]
    for entry in manifest["members"]:
        kind = plugin_named(entry["framework"]).Trees
        trees = kind.from_bytes(
            files[entry["file"]], _decode_facts(entry["facts"], schemas[entry["schema"]])
        )
        trees = trees.with_schema(trees.own_schema()) if "own_columns" in entry else trees
        count = len(entry["rounds"])
        gains, scales = entry.get("gains", [1.0] * count), entry.get("scales", [None] * count)
        prefixes = [
            Prefix(positive_int("Each round", rounds), gain, scale and np.array(scale))
            for rounds, gain, scale in zip(entry["rounds"], gains, scales, strict=True)
        ]
        shares("weights", entry["weights"], count)
        member = Member(
            trees, prefixes, np.array(entry["weights"]), is_tapered="gains" not in entry
        )
        if member.n_rounds > trees.n_rounds:
            raise ValueError(f"it is damaged: {entry['file']} has too few rounds")
        members.append(member)
    if not math.isclose(sum(member.share for member in members), 1):
        raise ValueError("it is damaged: its weights do not sum to 1")
    fidelity = manifest["fidelity"] and Fidelity(**manifest["fidelity"])
    return Contents(members, blend, manifest["rounds"], manifest["weights"], fidelity)
