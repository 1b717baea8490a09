"""The container of saved files: a zip with a JSON manifest. See docs/file-format.md."""

import hashlib
import io
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from ..exceptions import FileError

PathLike: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")

VERSION = 3
MAX_BYTES = 2**30
_MANIFEST = "manifest.json"
_MANIFEST_SHARE = 16  # parsed JSON takes many times its size in memory


def _fingerprint(content: bytes) -> dict[str, Any]:
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def checked_state(state: dict[str, Any]) -> dict[str, Any]:
    """The state in a pickle, which has the version of the files."""
    if state["version"] > VERSION:
        raise FileError(f"This pickle has version {state['version']}: upgrade esagg-callbacks.")
    return state


def _write(
    file: IO[bytes], kind: str, manifest: dict[str, Any], files: dict[str, bytes], method: int
) -> None:
    listing = {name: _fingerprint(content) for name, content in files.items()}
    header = {"format": f"esagg-callbacks {kind}", "version": VERSION, "files": listing}
    entries = {_MANIFEST: json.dumps(header | manifest, allow_nan=False).encode()} | files
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(name), content, method, compresslevel=1)


def to_bytes(kind: str, manifest: dict[str, Any], files: dict[str, bytes]) -> bytes:
    _write(buffer := io.BytesIO(), kind, manifest, files, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def from_bytes(content: bytes, kind: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    return _read(io.BytesIO(content), kind, math.inf)


def save(path: PathLike, kind: str, manifest: dict[str, Any], files: dict[str, bytes]) -> None:
    """Replace `path` in one step, so that a reader or a failure never meets half a file."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: the folder {target.parent} does not exist.")
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            _write(file, kind, manifest, files, zipfile.ZIP_STORED)  # which loads in half the time
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _read(file: IO[bytes], kind: str, max_bytes: float) -> tuple[dict[str, Any], dict[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        if (size := sum(sizes.values())) > max_bytes:
            raise ValueError(
                f"it is too large: it unpacks to {size:,} bytes, over the limit of "
                f"{max_bytes:,} (max_bytes= raises the limit)"
            )
        if _MANIFEST not in sizes:
            raise ValueError(f"it is not a saved {kind}: it has no {_MANIFEST}")
        if sizes[_MANIFEST] > max_bytes / _MANIFEST_SHARE:
            raise ValueError(
                f"its manifest is too large: {sizes[_MANIFEST]:,} bytes, over a sixteenth of the "
                f"limit of {max_bytes:,} (max_bytes= raises the limit)"
            )

        def unpack(name: str) -> bytes:
            with archive.open(name) as entry:
                return entry.read(sizes[name] + 1)  # bounded, even if the stated size is false

        manifest = json.loads(unpack(_MANIFEST))
        if manifest.get("format") != f"esagg-callbacks {kind}":
            raise ValueError(f"it is not a saved {kind}: its format is {manifest.get('format')!r}")
        if manifest["version"] not in range(1, VERSION + 1):
            raise ValueError(
                f"it has format version {manifest['version']}, and this release reads up to "
                f"{VERSION}; a newer file needs a newer esagg-callbacks"
            )
        files = {}
        for name, expected in manifest["files"].items():
            if sizes.get(name) == expected["bytes"]:
                files[name] = unpack(name)
            if name not in files or _fingerprint(files[name]) != expected:
                raise ValueError(f"it is damaged: {name} does not match its size or checksum")
    return manifest, files


def load(path: PathLike, kind: str, max_bytes: int, build: Callable[[Any, Any], T]) -> T:
    """`build` is given the manifest and the files."""
    with open(path, "rb") as file:
        try:
            return build(*_read(file, kind, max_bytes))
        except ImportError:
            raise
        except zipfile.BadZipFile as error:
            cause = f"it is truncated, damaged or not a saved {kind} ({error})"
            raise FileError(f"Cannot load {path}: {cause}.") from error
        except ValueError as error:
            raise FileError(f"Cannot load {path}: {error}") from error
        except Exception as error:  # zlib, each framework and a mangled manifest raise their own
            raise FileError(f"Cannot load {path}: it is damaged ({error!r}).") from error
