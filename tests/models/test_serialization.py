import json
import math
import os
import pickle
import subprocess
import sys
import zipfile
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.contract.cases import make_table


@pytest.fixture
def model():
    return make_table().mine.fit(
        pm.Impute(["x", "y"], by="shop"),
        pm.Normalize("x"),
        pm.Discretize("y", bins=[-math.inf, 0.5]),
        pm.Binarize(["y", "colour"]),
    )


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.mine")
    return tmp_path / "model.mine"


def edit_manifest(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["model.json"])
    edit(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def test_another_process_gives_the_same_frame(model, path, tmp_path):
    make_table().write_parquet(tmp_path / "rows")
    script = """
import sys, polars as pl, polars_mine as pm
pl.Series(["red", "unrelated"], dtype=pl.Categorical)
pl.scan_parquet(sys.argv[1]).mine.apply(pm.load(sys.argv[2])).sink_parquet(sys.argv[3])
"""
    files = [tmp_path / "rows", path, tmp_path / "result"]
    subprocess.run([sys.executable, "-c", script, *files], check=True)
    assert_frame_equal(pl.read_parquet(files[-1]), make_table().mine.apply(model), check_exact=True)


def test_the_file_is_strict_json_and_parquet_and_repeatable(model, path):
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("model.json"), parse_constant=pytest.fail)
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".parquet"}
    assert (manifest["format"], manifest["version"]) == ("polars_mine model", 2)
    first = path.read_bytes()
    model.save(path)
    assert path.read_bytes() == first


def test_non_json_options_round_trip(tmp_path):
    step = pm.Discretize(["day"], bins=[date(2024, 1, 2)], labels=["before", "after"])
    pl.DataFrame({"day": [date(2024, 1, 1)]}).mine.fit(step).save(tmp_path / "days")
    assert pm.load(tmp_path / "days").steps == (step,)


def test_a_truncated_file_raises(path):
    content = path.read_bytes()
    for size in range(0, len(content), len(content) // 20):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            pm.load(path)


def test_a_changed_byte_is_detected(path):
    content = bytearray(path.read_bytes())
    content[content.index(b"PAR1") + 20] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        pm.load(path)


def test_other_formats_raise_and_execute_no_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "pickle").write_bytes(pickle.dumps(DirectoryCreator()))
    make_table().write_parquet(tmp_path / "parquet")
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("model.json", '{"format": "other"}')
    for name in ("pickle", "parquet", "zip"):
        with pytest.raises(ValueError, match="not a polars_mine model"):
            pm.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(version=3), "newer.*version 3"),
        (lambda manifest: manifest["steps"][0].update(step="Future"), "newer.*Future"),
        (lambda manifest: manifest["steps"][0]["options"].update(extra=1), "newer.*extra"),
        (lambda manifest: manifest["steps"][0]["options"].update(columns=["gone"]), "damaged"),
        (lambda manifest: manifest.update(steps=[]), "damaged"),
    ],
)
def test_an_unsupported_manifest_raises(path, edit, message):
    edit_manifest(path, edit)
    with pytest.raises(ValueError, match=message):
        pm.load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tables: tables.pop("scales"), "Normalize requires the tables.*scales"),
        (lambda tables: tables.update(extra=tables["scales"]), "requires the tables.*got.*extra"),
        (lambda tables: tables.update(scales="0.parquet"), '"scales" of Normalize.*center'),
    ],
)
def test_tables_that_differ_from_the_declaration_raise(path, edit, message):
    edit_manifest(path, lambda manifest: edit(manifest["steps"][1]["tables"]))
    with pytest.raises(ValueError, match=message):
        pm.load(path)


def test_a_failed_save_leaves_the_old_file_intact(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    before, other = path.read_bytes(), make_table().mine.fit(pm.Normalize("z"))
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        other.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_missing_paths_are_named(model, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        model.save(tmp_path / "nowhere" / "model.mine")
    with pytest.raises(FileNotFoundError, match="nothing"):
        pm.load(tmp_path / "nothing")


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can change owners")
def test_saving_over_a_model_keeps_its_owner_and_group(model, path):
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    model.save(path)
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (
        1234,
        5678,
        0o640,
    )


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot sync a directory")
def test_the_file_and_then_its_directory_are_synced(model, path, monkeypatch):
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    model.save(path)
    assert inodes == [path.stat().st_ino, path.parent.stat().st_ino]


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_only_a_regular_file_is_replaced(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        model.save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_a_stored_option_that_had_no_effect_takes_its_default(tmp_path):
    model = make_table().mine.fit(pm.Normalize("x", method="minmax"))
    model.save(path := tmp_path / "model.mine")
    edit_manifest(path, lambda manifest: manifest["steps"][0]["options"].update(ddof=0))
    assert repr(pm.load(path)) == repr(model)
    assert_frame_equal(make_table().mine.apply(pm.load(path)), make_table().mine.apply(model))
