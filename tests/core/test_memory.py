import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from dgl_gt import memory
from dgl_gt._runtime import recycling

MB = 10**6
V2, V1 = "/sys/fs/cgroup", "/sys/fs/cgroup/memory"


@pytest.fixture
def machine(monkeypatch):
    """One with 8 GB free, on which this process holds 100 MB, and whose files are those of the dict."""
    files, process = {}, SimpleNamespace(rss=100 * MB)

    def read_text(path):
        if str(path) not in files:
            raise FileNotFoundError(path)
        return str(files[str(path)])

    monkeypatch.setattr(memory, "Path", type("Mocked", (type(Path()),), {"read_text": read_text}))
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=8000 * MB))
    monkeypatch.setattr(memory.psutil, "Process", lambda: SimpleNamespace(memory_info=lambda: process))
    monkeypatch.setattr(memory, "_quota", None)
    return files, process


@pytest.mark.parametrize(
    ("groups", "files", "free"),
    [
        ("0::/", {f"{V2}/memory.max": "max"}, 8000),
        ("0::/", {f"{V2}/memory.max": 1000 * MB}, 900),
        (
            "0::/job/step",
            {
                f"{V2}/job/step/memory.max": "max",
                f"{V2}/job/memory.max": 2000 * MB,
                f"{V2}/job/memory.current": 1500 * MB,
                f"{V2}/job/memory.stat": f"anon 5\nactive_file {100 * MB}\ninactive_file {200 * MB}\n",
            },
            800,
        ),
        ("5:cpu,cpuacct:/a\n4:memory:/docker/abc", {f"{V1}/memory.limit_in_bytes": 500 * MB}, 400),
        ("4:memory:/slurm/job", {f"{V1}/slurm/job/memory.limit_in_bytes": 50 * MB}, 0),
    ],
)
def test_control_groups(machine, groups, files, free):
    machine[0].update(files, **{"/proc/self/cgroup": groups})
    assert memory.available_bytes() == free * MB


def test_a_worker_keeps_to_its_share(machine):
    memory.share_with(4)
    machine[1].rss += 500 * MB
    assert memory.available_bytes() == 1500 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="buffers are recycled on Linux")
def test_a_buffer_is_used_again_only_once_its_last_view_is_gone():
    recycling.drop_idle()
    first = recycling.recycled(torch.empty(0), 1000, 3).fill_(1)
    address, row = first.data_ptr(), first[7].numpy()
    del first
    second = recycling.recycled(torch.empty(0), 1000, 3).fill_(2)
    assert second.data_ptr() != address and row.tolist() == [1, 1, 1]
    del row
    assert recycling.recycled(torch.empty(0, dtype=torch.bfloat16), 50).data_ptr() == address
    larger = recycling.recycled(torch.empty(0), 2**20).fill_(3)
    assert not recycling._IDLE and (second == 2).all() and (larger == 3).all()
