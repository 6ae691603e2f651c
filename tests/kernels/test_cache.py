"""Compiled kernels are cached on disk, and results are correct for any state of the cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import polars_mine

pytestmark = pytest.mark.compiled

# Kernels that no wheel has, in a module that is fingerprinted as part of the package.
SCRIPT = """
import sys
import numpy as np
from numba.core import event
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc

__name__ = "polars_mine.example"
sys.modules[__name__] = sys.modules["__main__"]
FACTOR = int(sys.argv[1])

@jit_inline
def scale_value(value):
    return FACTOR * value

@kernel_no_alloc
def scale_first(values):
    return scale_value(values[0])

with event.install_recorder("numba:compile") as recorder:
    assert scale_first(np.array([7])) == 7 * FACTOR
print("compiled" if recorder.buffer else "loaded")
"""


def run_script(cache_directory, factor=2, script=SCRIPT, **variables):
    environment = os.environ | {"POLARS_MINE_PRECOMPILED_ONLY": "0"} | variables
    environment["NUMBA_CACHE_DIR"] = str(cache_directory)
    command = [sys.executable, "-c", script, str(factor)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    return process.stdout.strip() or process.stderr


@pytest.fixture(scope="module")
def warm_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    assert run_script(directory) == "compiled"
    return directory


@pytest.fixture
def cache_file(warm_directory, tmp_path):
    shutil.copytree(warm_directory, tmp_path / "cache")
    [path] = tmp_path.glob("cache/polars_mine/*")
    return path


def test_comments_and_line_numbers_are_not_in_the_key(warm_directory):
    edited_script = SCRIPT.replace("@jit_inline", "# A comment.\n\n@jit_inline")
    assert run_script(warm_directory, script=edited_script) == "loaded"


def test_a_constant_of_a_callee_is_in_the_key(cache_file):
    assert run_script(cache_file.parents[1], factor=3) == "compiled"


def test_a_damaged_file_is_recompiled_and_replaced(cache_file):
    content = bytearray(cache_file.read_bytes())
    content[len(content) // 4] ^= 1
    cache_file.write_bytes(content)
    assert run_script(cache_file.parents[1]) == "compiled"
    assert cache_file.read_bytes() != content


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("depth", [0, 1, 2], ids=["file", "directory", "parent"])
def test_code_that_another_user_can_write_is_not_loaded(cache_file, depth, monkeypatch):
    from polars_mine.kernels.runtime import cache

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache_file.parents[1]))
    monkeypatch.delenv("POLARS_MINE_PRECOMPILED_ONLY", raising=False)
    assert cache.read_entry(cache_file.name)
    [cache_file, *cache_file.parents][depth].chmod(0o777)
    assert cache.read_entry(cache_file.name) is None


def test_a_directory_that_cannot_be_created_is_skipped(tmp_path):
    (tmp_path / "file").touch()
    assert run_script(tmp_path / "file" / "cache") == "compiled"


def test_a_signature_that_the_build_lacks_is_an_error_on_request(warm_directory):
    output = run_script(warm_directory, POLARS_MINE_PRECOMPILED_ONLY="1")
    assert "no code for the kernel example.scale_first" in output


def test_disable_jit_is_read_as_numba_reads_it(tmp_path):
    assert run_script(tmp_path, NUMBA_DISABLE_JIT="00") == "compiled"


def test_warmup_lists_its_subjects():
    subjects = Path(polars_mine.__file__).parent.glob("precompile/subjects/[a-z]*.py")
    with pytest.raises(ValueError, match='Did you mean "itemsets"') as error:
        polars_mine.warmup(["itemset"])
    assert all(f'"{path.stem}"' in str(error.value) for path in subjects)
