"""The build hook: compiles every kernel for a portable processor target, into the wheel.

`python hatch_build.py` does the same for a checkout that is installed as editable.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROJECT_DIRECTORY = Path(__file__).resolve().parent
PRECOMPILED_PATH = "polars_mine/kernels/precompiled"
_MAX_WORKER_COUNT = 8  # each worker needs about 500 MB


class PrecompileHook(BuildHookInterface):
    """Adds compiled kernels to a wheel, unless it is editable or POLARS_MINE_PRECOMPILE is 0."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable" or os.environ.get("POLARS_MINE_PRECOMPILE") == "0":
            return
        # Held by the hook, so that the directory outlives this call and is removed at exit.
        self._work_directory = tempfile.TemporaryDirectory(delete=True)
        output_directory = precompile_kernels(Path(self._work_directory.name))
        build_data["force_include"][str(output_directory)] = PRECOMPILED_PATH
        build_data.update(pure_python=False, infer_tag=True)


def precompile_kernels(work_directory: Path) -> Path:
    """Compile every kernel in parallel processes, and return the directory of their files."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NUMBA_", "POLARS_MINE_"))
    }
    environment["NUMBA_CACHE_DIR"] = os.environ.get("NUMBA_CACHE_DIR") or str(work_directory)
    output_directory = work_directory / "output"
    output_directory.mkdir(0o755)
    command = [sys.executable, "-m", "polars_mine.precompile.worker", output_directory]
    workers = [
        subprocess.Popen(command, cwd=PROJECT_DIRECTORY, env=environment)
        for _ in range(min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT))
    ]
    if any([worker.wait() for worker in workers]):  # noqa: C419, to wait for every worker
        raise RuntimeError(
            "Compiling the kernels failed. Set POLARS_MINE_PRECOMPILE=0 to install without them; "
            "each is then compiled on its first call."
        )
    # A copy in the checkout serves its tests and its next build. The checkout may be read-only.
    with suppress(OSError):
        shutil.rmtree(PROJECT_DIRECTORY / PRECOMPILED_PATH, ignore_errors=True)
        shutil.copytree(output_directory, PROJECT_DIRECTORY / PRECOMPILED_PATH)
    return output_directory


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        precompile_kernels(Path(directory))
