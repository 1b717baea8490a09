import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from kit import assert_close, make_data, train

import esagg_callbacks as esagg

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def saved(framework, tmp_path):
    train(framework, make_data(), rounds=8).aggregate().save(tmp_path / "model.esagg")
    return tmp_path / "model.esagg"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(entries)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def test_saved_and_pickled_models_predict_the_same_and_hold_no_rows(framework, task, tmp_path):
    data = make_data(task, rows=(500, 20_000, 200), frame=True)
    model = train(framework, data, rounds=5, X_test=data.test.X).aggregate()
    model.save(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"] and len(pickle.dumps(model)) < 20_000
    for copy in (
        esagg.AggregatedBooster.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert np.array_equal(copy.predict(data.test.X), model.predict(data.test.X))
        assert np.array_equal(copy.weights, model.weights) and repr(copy) == repr(model)
        assert copy.recording is None and copy.test_predictions is None


def test_failed_save_leaves_the_old_file_and_no_debris(saved, monkeypatch):
    before, model = saved.read_bytes(), esagg.AggregatedBooster.load(saved)

    def full_disk(*_, **__):
        raise OSError("no space left")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full_disk)
    with pytest.raises(OSError, match="no space"):
        model.save(saved)
    assert saved.read_bytes() == before and os.listdir(saved.parent) == [saved.name]


def edit_manifest(**changes):
    def change(entries):
        entries["manifest.json"] = json.dumps(json.loads(entries["manifest.json"]) | changes)

    return lambda path: rewrite(path, change)


def cut_model(entries):
    name = next(name for name in entries if name.startswith("member"))
    entries[name] = entries[name][:-200]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps({"a": 1})), "not a saved model"),
        (lambda path: rewrite(path, lambda entries: entries.pop("manifest.json")), "not a saved"),
        (lambda path: rewrite(path, cut_model), "checksum"),
        (flip_a_byte, "damaged"),
        (edit_manifest(version=99), "newer"),
        (edit_manifest(members=[{"framework": "os"}]), "Unknown framework"),
        (edit_manifest(members=7), "damaged"),
        (edit_manifest(members=[]), "damaged"),
    ],
)
def test_bad_file_is_refused_with_its_name_and_the_cause(saved, damage, cause):
    damage(saved)
    with pytest.raises(ValueError, match=rf"model\.esagg.*{cause}"):
        esagg.AggregatedBooster.load(saved)


def test_oversized_file_is_refused_before_it_is_unpacked(saved):
    rewrite(saved, lambda entries: entries.update(padding=bytes(2**22)))
    with pytest.raises(ValueError, match=r"model\.esagg.*too large"):
        esagg.AggregatedBooster.load(saved, max_bytes=2**21)


def test_files_of_format_1_still_load(framework):
    """Written by the first release. Never write them again: add new ones beside them."""
    expected = json.loads((SAVED / "format-1.json").read_text())
    model = esagg.AggregatedBooster.load(SAVED / f"format-1-{framework}.esagg")
    assert_close(model.predict(expected["X"]), expected[framework])


def test_recording_of_format_1_still_loads():
    expected = json.loads((SAVED / "format-1.json").read_text())
    recording = esagg.Recording.load(SAVED / "format-1-recording.esagg")
    assert_close(recording.losses, expected["recording"])
