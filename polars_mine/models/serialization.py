"""The model file: a ZIP archive of one JSON manifest and Parquet tables (see docs/models.md)."""

import io
import json
import math
import os
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from polars.exceptions import PanicException

from polars_mine.core.step import FittedState, Step
from polars_mine.core.validation import IgnoredOptionError
from polars_mine.models.migration import migrate_fitted_state, migrate_option
from polars_mine.models.registry import STEP_REGISTRY

FORMAT_NAME = "polars_mine model"
FORMAT_VERSION = 2
_MANIFEST_NAME = "model.json"


def write_model(
    path: str | os.PathLike[str], steps: Sequence[Step], fitted_states: Sequence[FittedState]
) -> None:
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f'Cannot save to "{path}": there is no directory "{target.parent}".'
        )
    if target.exists() and not target.is_file():
        error = IsADirectoryError if target.is_dir() else OSError
        raise error(f'Cannot save to "{path}": it exists and is not a regular file.')
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, target.name)
        with temporary_path.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                entries = [
                    _encode_fitted_step(archive, *pair) for pair in zip(steps, fitted_states)
                ]
                manifest = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "steps": entries}
                archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), json.dumps(manifest, indent=1))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    _sync_directory(target.parent)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, mode and access control list, as far as this process may."""
    status = source.stat()
    if os.name == "posix":
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only root may give a file to another user
                os.chown(destination, owner, group)
    shutil.copystat(source, destination)
    os.utime(destination)
    if destination.stat().st_gid != status.st_gid:
        # Another group must get no more access than all other users have.
        other_bits = status.st_mode & stat.S_IRWXO
        destination.chmod(status.st_mode & (~stat.S_IRWXG | other_bits << 3))


def _sync_directory(directory: Path) -> None:
    """Make a rename durable. Windows and some network file systems cannot sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _encode_fitted_step(
    archive: zipfile.ZipFile, step: Step, fitted_state: FittedState
) -> dict[str, Any]:
    step.check_tables(fitted_state)
    return {
        **_encode_option(archive, step),
        "schema": _write_table(archive, pl.DataFrame(schema=fitted_state.schema)),
        "keys": _write_table(archive, fitted_state.keys) if fitted_state.keys.width else None,
        "tables": {
            name: _write_table(archive, table) for name, table in fitted_state.tables.items()
        },
    }


def _write_table(archive: zipfile.ZipFile, table: pl.DataFrame) -> str:
    name, buffer = f"{len(archive.filelist)}.parquet", io.BytesIO()
    table.write_parquet(buffer)
    archive.writestr(zipfile.ZipInfo(name), buffer.getbuffer())
    return name


def _encode_option(archive: zipfile.ZipFile, value: object) -> Any:
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):  # JSON has no infinity
        return value
    if isinstance(value, tuple):
        return [_encode_option(archive, member) for member in value]
    if isinstance(value, Mapping):
        return {"mapping": _encode_option(archive, tuple(value.items()))}
    if isinstance(value, pl.DataFrame):
        return {"table": _write_table(archive, value)}
    if isinstance(value, Step):
        options = {
            field.name: _encode_option(archive, getattr(value, field.name))
            for field in fields(value)
        }
        return {"step": type(value).__name__, "options": options}
    return {
        "scalar": _write_table(archive, pl.DataFrame({"scalar": [value]}))
    }  # dates, times, decimals


def read_model(path: str | os.PathLike[str]) -> tuple[tuple[Step, ...], tuple[FittedState, ...]]:
    """Return the steps and the fitted states of a model file, migrated to the current format."""
    with Path(path).expanduser().open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            manifest = _read_manifest(archive)
            if (unsupported_feature := _find_unsupported_feature(manifest)) is None:
                decode = partial(_decode_fitted_step, archive, manifest["version"])
                steps, fitted_states = zip(*map(decode, manifest["steps"]))
                return steps, fitted_states
        except (Exception, PanicException) as error:  # from the ZIP, JSON or Parquet reader
            raise ValueError(
                f'"{path}" is not a polars_mine model, or is truncated or damaged ({error!r}). '
                "Load a file that Model.save() wrote."
            ) from error
    raise ValueError(
        f'"{path}" is newer than this polars_mine: {unsupported_feature}. Upgrade polars_mine.'
    )


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.filelist):
        raise ValueError("its members are compressed")
    manifest: dict[str, Any] = json.loads(archive.read(_MANIFEST_NAME))
    if manifest["format"] != FORMAT_NAME:
        raise ValueError(f"its format is {manifest['format']!r}")
    return manifest


def _find_unsupported_feature(manifest: dict[str, Any]) -> str | None:
    """Describe the first version, step or option that this release lacks, if any."""
    if manifest["version"] > FORMAT_VERSION:
        return (
            f"it has format version {manifest['version']}, and the latest known is {FORMAT_VERSION}"
        )
    if not manifest["steps"]:
        raise ValueError("it has no steps")
    for entry in _iterate_step_entries(manifest["steps"]):
        if (step_class := STEP_REGISTRY.get(entry["step"])) is None:
            return f"it has the unknown step {entry['step']!r}"
        if unknown_options := entry["options"].keys() - {
            field.name for field in fields(step_class)
        }:
            return f"its {entry['step']} step has the unknown option {min(unknown_options)!r}"
    return None


def _iterate_step_entries(values: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Yield the step entries in `values`, including those nested in options."""
    for value in values:
        if isinstance(value, dict) and "step" in value:
            yield value
            yield from _iterate_step_entries(value["options"].values())


def _decode_fitted_step(
    archive: zipfile.ZipFile, version: int, entry: dict[str, Any]
) -> tuple[Step, FittedState]:
    fitted_state = _read_fitted_state(archive, entry)
    entry = migrate_option(entry) if version == 1 else entry
    step = _decode_step(archive, entry, fitted_state.schema)
    if version == 1:
        fitted_state = migrate_fitted_state(step, fitted_state)
    step.check_tables(fitted_state)
    return step, fitted_state


def _decode_step(
    archive: zipfile.ZipFile, entry: dict[str, Any], schema: pl.Schema | None = None
) -> Step:
    options = {name: _decode_option(archive, value) for name, value in entry["options"].items()}
    while True:
        try:
            step = STEP_REGISTRY[entry["step"]](**options)
            if schema is not None:
                step.bind_schema(schema)  # raises if the options do not match the schema
        except IgnoredOptionError as error:
            # Format 1 files may hold options that had no effect. These take their defaults.
            del options[error.option]
        else:
            return step


def _read_fitted_state(archive: zipfile.ZipFile, entry: dict[str, Any]) -> FittedState:
    schema = _read_table(archive, entry["schema"]).schema
    keys = _read_table(archive, entry["keys"]) if entry["keys"] else pl.DataFrame(height=1)
    tables = {name: _read_table(archive, member) for name, member in entry["tables"].items()}
    return FittedState(schema, keys, tables)


def _read_table(archive: zipfile.ZipFile, member: str) -> pl.DataFrame:
    return pl.read_parquet(io.BytesIO(archive.read(member)))


def _decode_option(archive: zipfile.ZipFile, value: Any) -> Any:
    match value:
        case list():
            return tuple(_decode_option(archive, member) for member in value)
        case {"mapping": pairs}:
            return dict(_decode_option(archive, pairs))
        case {"table": member}:
            return _read_table(archive, member)
        case {"step": _}:
            return _decode_step(archive, value)
        case {"scalar": member}:
            return _read_table(archive, member).item()
    return value
