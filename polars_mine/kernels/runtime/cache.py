"""Files of compiled kernels: one for each signature, named by a hash of all that it depends on.

Numba's cache misses edits to a callee in another file, shares an index that concurrent processes
can corrupt, has no checksum, and cannot read a directory that it may not write to.
"""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

lazy import platformdirs

_KERNELS_DIRECTORY = Path(__file__).parent.parent
PRECOMPILED_DIRECTORY = _KERNELS_DIRECTORY / "precompiled"
_CHECKSUM_BYTES = 32

# In a worker of the build hook: the content of every file that was loaded or compiled, by name.
recorded_entries: dict[str, bytes] | None = None


def is_precompiled_only() -> bool:
    """Return whether POLARS_MINE_PRECOMPILED_ONLY forbids any code that the wheel lacks."""
    return os.environ.get("POLARS_MINE_PRECOMPILED_ONLY", "0") not in ("", "0")


def read_entry(file_name: str) -> bytes | None:
    """Return the payload of the first trusted and intact file called `file_name`, if any."""
    directories = [] if is_precompiled_only() else _list_cache_directories()
    for directory in (PRECOMPILED_DIRECTORY, *directories):
        with suppress(OSError), (directory / file_name).open("rb") as file:
            if _is_trusted(os.fstat(file.fileno())) and _is_trusted_directory(directory):
                checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
                if checksum == _compute_checksum(file_name, payload):
                    _record_entry(file_name, checksum + payload)
                    return payload
    return None


def write_entry(file_name: str, payload: bytes) -> None:
    """Save `payload` atomically in the first trusted cache directory that is writable, if any."""
    content = _compute_checksum(file_name, payload) + payload
    _record_entry(file_name, content)
    for directory in _list_cache_directories():
        with suppress(OSError):
            for parent in reversed((directory, *directory.parents)):
                if not parent.exists():
                    parent.mkdir(0o755, exist_ok=True)
            if not _is_trusted_directory(directory):
                continue
            with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
                temporary_path = Path(temporary_directory, file_name)
                temporary_path.write_bytes(content)
                temporary_path.chmod(0o644)
                temporary_path.replace(directory / file_name)
            return


def _record_entry(file_name: str, content: bytes) -> None:
    if recorded_entries is not None:
        recorded_entries[file_name] = content


def _list_cache_directories() -> list[Path]:
    if configured := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(configured, "polars_mine")]
    user_directory = platformdirs.user_cache_path("polars_mine", appauthor=False)
    return [_KERNELS_DIRECTORY / "__pycache__", user_directory]


def _compute_checksum(file_name: str, payload: bytes) -> bytes:
    return hashlib.sha256(file_name.encode() + payload).digest()


def _is_trusted(status: os.stat_result) -> bool:
    """Return whether only this user, root, or those who can edit the package can write a file."""
    if os.name != "posix":  # Windows has access control lists, and per-user cache directories
        return True
    package = _KERNELS_DIRECTORY.stat()
    shares_group = package.st_mode & stat.S_IWGRP and status.st_gid == package.st_gid
    forbidden_bits = stat.S_IWOTH | (0 if shares_group else stat.S_IWGRP)
    trusted_users = (0, os.geteuid(), package.st_uid)
    return status.st_uid in trusted_users and not status.st_mode & forbidden_bits


def _is_trusted_directory(directory: Path) -> bool:
    """Return whether `directory` is trusted, and no world-writable parent lets it be replaced."""
    if not _is_trusted(directory.stat()):
        return False
    if os.name != "posix" or directory.parent == _KERNELS_DIRECTORY:
        return True
    modes = (parent.stat().st_mode for parent in directory.resolve().parents)
    return not any(mode & stat.S_IWOTH and not mode & stat.S_ISVTX for mode in modes)
