import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from surveygate.support import parallel
from surveygate.support.parallel import count_cpus, map_chunks


@pytest.fixture
def three_cpus(monkeypatch):
    monkeypatch.setattr(parallel, "count_cpus", lambda: 3)
    monkeypatch.setattr(parallel, "_can_fork", lambda: True)  # the test runner may have idle threads


def test_each_cpu_gets_one_consecutive_chunk(three_cpus):
    chunks, process_ids = zip(*map_chunks(lambda chunk: (list(chunk), os.getpid()), range(7), 1), strict=True)
    assert chunks == ([0, 1], [2, 3], [4, 5, 6])
    assert len(set(process_ids)) == 3


@pytest.mark.parametrize(
    ("costs", "expected_chunks"), [([1, 1, 1, 3, 3], [[1, 1, 1], [3], [3]]), ([90, 1, 1], [[90, 1, 1]])]
)
def test_chunks_are_balanced_by_cost_and_never_empty(three_cpus, costs, expected_chunks):
    assert map_chunks(list, costs, 1, lambda cost: cost) == expected_chunks


@pytest.mark.parametrize("item_count", [0, 9])
def test_small_input_starts_no_process(three_cpus, item_count):
    assert map_chunks(lambda chunk: os.getpid(), range(item_count), 5) == [os.getpid()]


def test_process_with_threads_does_not_fork():
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(map_chunks, lambda _: os.getpid(), range(9), 1).result() == [os.getpid()]


def test_chunk_of_killed_worker_is_recomputed(three_cpus):
    parent_id = os.getpid()

    def sum_in_parent(chunk):
        if os.getpid() != parent_id:
            os.kill(os.getpid(), signal.SIGKILL)
        return sum(chunk)

    assert map_chunks(sum_in_parent, range(6), 1) == [1, 5, 9]


def test_failed_fork_falls_back_to_this_process(three_cpus, monkeypatch):
    def refuse_fork():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse_fork)
    assert map_chunks(sum, range(6), 1) == [1, 5, 9]


def test_worker_exception_is_raised_without_output(three_cpus, capfd):
    with pytest.raises(ZeroDivisionError):
        map_chunks(lambda chunk: 1 / chunk[0], [1, 1, 0], 1)
    assert capfd.readouterr() == ("", "")


def test_interrupt_stops_workers(three_cpus):
    def interrupt_or_block(chunk):
        if chunk[0] == 0:
            raise KeyboardInterrupt
        threading.Event().wait()

    children = set(parallel.multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt):
        map_chunks(interrupt_or_block, range(3), 1)
    assert set(parallel.multiprocessing.active_children()) == children


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "5000000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_cpu_count_respects_container_quota(tmp_path, monkeypatch, files, expected_count):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(parallel, "_CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    assert count_cpus() == expected_count
