"""One process of the build hook: `python -m polars_mine.precompile.worker OUTPUT_DIRECTORY`."""

import os
import sys
from pathlib import Path

from llvmlite.binding import get_host_cpu_features

from polars_mine.kernels.runtime import cache
from polars_mine.kernels.runtime.targets import select_portable_target
from polars_mine.precompile.api import list_subjects, run_subject


def main() -> None:
    """Compile the subjects that no other worker has claimed, and copy their files."""
    output_directory = Path(sys.argv[1])
    # Numba reads these when it is imported, which the first kernel call does.
    target = select_portable_target(get_host_cpu_features().flatten())
    os.environ.update(NUMBA_CPU_NAME=target.cpu_name, NUMBA_CPU_FEATURES=target.features)
    cache.recorded_entries = {}
    for subject in list_subjects():
        try:
            output_directory.with_name(f"{subject}.claim").touch(exist_ok=False)
        except FileExistsError:
            continue
        run_subject(subject)
    temporary_path = output_directory.with_name(f"{os.getpid()}.tmp")
    for file_name, content in cache.recorded_entries.items():
        temporary_path.write_bytes(content)
        temporary_path.chmod(0o644)
        temporary_path.replace(output_directory / file_name)


if __name__ == "__main__":
    main()
