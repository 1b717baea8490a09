"""An aggregated model as a file. See docs/file-format.md."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from ..core import archive
from ..core.checks import positive_int, shares
from ..core.options import Blend, Options
from ..trees import Prefix, Recipe, Schema
from ..trees.registry import plugin_named
from .distillation import Fidelity
from .member import Member
from .migrations import upgrade_manifest

KIND = "model"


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
    fingerprints: list[dict[str, Any]] = []
    for number, member in enumerate(contents.members):
        entry: dict[str, Any] = {
            "framework": member.framework,
            "file": f"member-{number}.{member.trees.file_suffix}",
            "rounds": member.rounds.tolist(),
            "weights": member.weights.tolist(),
            "schema": _place_in(schemas, member.trees.recipe.schema.to_json()),
        }
        if contents.blend == "margin" and not whole:
            trees = member.tapered
        else:  # these blends replay each checkpoint, so the trees stay as they were trained
            trees = member.trees.scaled(np.ones(member.rounds[-1] if whole else member.n_rounds))
            entry["gains"] = [prefix.gain for prefix in member.prefixes]
            scales = (prefix.scales for prefix in member.prefixes)
            entry["scales"] = [None if each is None else each.tolist() for each in scales]
        entry["recipe"], files[entry["file"]] = trees.recipe.to_json(), trees.to_bytes()
        learned = entry["recipe"]["learned"]
        learned[:] = [_place_in(fingerprints, each) for each in learned]
        entries.append(entry)
    manifest = {
        "blend": contents.blend,
        "rounds": contents.rounds.tolist(),
        "weights": contents.weights.tolist(),
        "members": entries,
        "schemas": schemas,
        "fingerprints": fingerprints,
        "fidelity": contents.fidelity and asdict(contents.fidelity),
    }
    return manifest, files


def _place_in(shared: list[Any], item: Any) -> int:
    """What several members have in common is written once."""
    if item not in shared:
        shared.append(item)
    return shared.index(item)


def decode(manifest: dict[str, Any], files: dict[str, bytes]) -> Contents:
    blend = Options(blend=manifest["blend"]).blend
    members, manifest = [], upgrade_manifest(manifest, files)
    schemas = [Schema.from_json(saved) for saved in manifest["schemas"]]
    for entry in manifest["members"]:
        kind = plugin_named(entry["framework"]).Trees
        learned = [manifest["fingerprints"][place] for place in entry["recipe"]["learned"]]
        recipe = Recipe.from_json(entry["recipe"] | {"learned": learned}, schemas[entry["schema"]])
        trees = kind.from_bytes(files[entry["file"]], recipe)
        count = len(entry["rounds"])
        gains, scales = entry.get("gains", [1.0] * count), entry.get("scales", [None] * count)
        prefixes = [
            Prefix(positive_int("Each round", rounds), gain, scale and np.array(scale))
            for rounds, gain, scale in zip(entry["rounds"], gains, scales, strict=True)
        ]
        shares("weights", weights := np.array(entry["weights"]), count)
        member = Member(trees, prefixes, weights, is_tapered="gains" not in entry)
        if member.n_rounds > trees.n_rounds:
            raise ValueError(f"it is damaged: {entry['file']} has too few rounds")
        members.append(member)
    if not math.isclose(sum(member.share for member in members), 1):
        raise ValueError("it is damaged: its weights do not sum to 1")
    fidelity = manifest["fidelity"] and Fidelity(**manifest["fidelity"])
    return Contents(members, blend, manifest["rounds"], manifest["weights"], fidelity)
