"""An aggregated model as a file. See docs/file-format.md."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .core import archive
from .core.checks import Array, positive_int, shares
from .core.links import Link
from .core.scoring import Objective
from .core.weighting import Recipe
from .distillation import Fidelity
from .frameworks import load_framework
from .frameworks.trees import Facts, Prefix
from .member import Member
from .migrations import upgrade_manifest, with_own_columns
from .trees.schema import Schema

T = TypeVar("T")
_KIND = "model"


class Contents(NamedTuple):
    members: Sequence[Member]
    rounds: Array
    weights: Array
    blend: str
    fidelity: Fidelity | None


def save(contents: Contents, path: archive.PathLike) -> None:
    archive.save(path, _KIND, *_encode(contents))


def load(path: archive.PathLike, max_bytes: int, build: Callable[[Contents], T]) -> T:
    return archive.load(path, _KIND, max_bytes, lambda *parts: build(_decode(*parts)))


def to_bytes(contents: Contents, whole: bool = False) -> bytes:
    """`whole` keeps every checkpoint, so that they can be weighted again."""
    buffer = io.BytesIO()
    archive.write(buffer, _KIND, *_encode(contents, whole))
    return buffer.getvalue()


def from_bytes(content: bytes) -> Contents:
    return _decode(*archive.read(io.BytesIO(content), _KIND, math.inf))


def _encode(contents: Contents, whole: bool = False) -> tuple[dict[str, Any], dict[str, bytes]]:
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
            trees = member.folded
        else:  # these blends replay each checkpoint, so the trees stay as they were trained
            trees = member.trees.fold(np.ones(member.rounds[-1] if whole else member.n_rounds))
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


def _encode_facts(facts: Facts) -> dict[str, Any]:
    return {
        "objective": facts.objective.name,
        "task": facts.objective.task,
        "link": asdict(facts.objective.link),
        "outputs": int(facts.outputs),
        "needs_offset": facts.needs_offset,
        "missing": None if facts.missing is None else repr(facts.missing),  # it may be infinite
        "monotone": facts.monotone,
    }


def _decode_facts(saved: dict[str, Any], schema: Schema) -> Facts:
    return Facts(
        Objective(saved["objective"], saved["task"], Link(**saved["link"])),
        saved["outputs"],
        schema,
        saved["needs_offset"],
        saved["missing"] and float(saved["missing"]),
        saved["monotone"],
    )


def _decode(manifest: dict[str, Any], files: dict[str, bytes]) -> Contents:
    blend = Recipe(blend=manifest["blend"]).blend
    members, manifest = [], upgrade_manifest(manifest)
    schemas = [Schema.from_json(saved) for saved in manifest["schemas"]]
    for entry in manifest["members"]:
        kind = load_framework(entry["framework"]).Model
        trees = kind.from_bytes(
            files[entry["file"]], _decode_facts(entry["facts"], schemas[entry["schema"]])
        )
        trees = with_own_columns(trees) if manifest["version"] == 1 else trees
        count = len(entry["rounds"])
        gains, scales = entry.get("gains", [1.0] * count), entry.get("scales", [None] * count)
        prefixes = [
            Prefix(positive_int("Each round", rounds), gain, scale and np.array(scale))
            for rounds, gain, scale in zip(entry["rounds"], gains, scales, strict=True)
        ]
        shares("weights", entry["weights"], count)
        member = Member(trees, prefixes, np.array(entry["weights"]), is_folded="gains" not in entry)
        if member.n_rounds > trees.n_rounds:
            raise ValueError(f"it is damaged: {entry['file']} has too few rounds")
        members.append(member)
    if not math.isclose(sum(member.share for member in members), 1):
        raise ValueError("it is damaged: its weights do not sum to 1")
    fidelity = manifest["fidelity"] and Fidelity(**manifest["fidelity"])
    return Contents(members, manifest["rounds"], manifest["weights"], blend, fidelity)
