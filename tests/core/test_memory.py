"""The memory limit is the tightest among the process's cgroup and its ancestors."""

import pytest

from polars_mine.core import memory

V2_FILES = ("memory.max", "memory.current", "inactive_file")
V1_FILES = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


@pytest.mark.parametrize(
    ("membership", "mount", "files"),
    [
        ("0::/slurm/job/step\n", "", V2_FILES),
        ("5:cpu,cpuacct:/other\n4:memory:/slurm/job/step\n0::/\n", "memory", V1_FILES),
    ],
)
def test_a_limit_on_a_nested_cgroup_is_read(membership, mount, files, tmp_path, monkeypatch):
    limit_file, usage_file, statistic = files
    for path, limit in {
        "": 9000,
        "slurm": "max",
        "slurm/job": 1000,
        "slurm/job/step": 5000,
    }.items():
        directory = tmp_path / mount / path
        directory.mkdir(exist_ok=True)
        (directory / limit_file).write_text(f"{limit}\n")
        (directory / usage_file).write_text("300\n")
        (directory / "memory.stat").write_text(f"anon 200\n{statistic} 50\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert sorted(memory._read_cgroup_headroom()) == [750, 4750, 8750]
    if memory.sys.platform == "linux":
        assert memory.get_available_bytes() == 750
