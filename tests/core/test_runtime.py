"""Threads, forks, instruction sets, and import side effects."""

import importlib.metadata
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import pyconv
from pyconv._cgroups import read_cpu_quota

from support.assertions import assert_equal
from support.random_data import random_normal
from support.subprocesses import run_python

# Large enough to run on several threads.
PARALLEL_CONV_SCRIPT = """
        import os, numpy as np, pyconv
        x = np.ones((1, 32, 100, 100), np.float32)
        weight = np.ones((32, 32, 3, 3), np.float32)

        def run_conv():
            assert np.allclose(pyconv.conv2d(x, weight), 288, rtol=1e-4)

        run_conv()
"""


@pytest.fixture(autouse=True)
def restore_thread_count():
    original_count = pyconv.get_num_threads()
    yield
    pyconv.set_num_threads(original_count)


def call_in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_info(isa):
    pyconv.set_num_threads(3)
    info = pyconv.info()
    assert info["version"] == pyconv.__version__
    assert info["isa"] == isa
    assert info["threads"] == 3
    assert {isa, "portable"} <= set(info["isas"]) <= {"avx512", "avx2", "neon", "portable"}


def test_thread_count_is_global_and_override_is_thread_local():
    pyconv.set_num_threads(np.int64(3))
    with pyconv.threads(5):
        with pytest.raises(KeyError), pyconv.threads(1):  # noqa: PT012
            assert pyconv.get_num_threads() == 1
            raise KeyError
        assert pyconv.get_num_threads() == 5
        assert call_in_new_thread(pyconv.get_num_threads) == 3
    assert pyconv.get_num_threads() == 3


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 2**40])
def test_invalid_thread_count_raises(count):
    original_count = pyconv.get_num_threads()
    with pytest.raises((ValueError, TypeError), match=str(count)):
        pyconv.set_num_threads(count)
    with pytest.raises((ValueError, TypeError), match=str(count)), pyconv.threads(count):
        pass
    assert pyconv.get_num_threads() == original_count


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"PYCONV_NUM_THREADS": "5", "OMP_NUM_THREADS": "3"}, 5),
        ({"OMP_NUM_THREADS": "3"}, 3),
        ({"OMP_NUM_THREADS": "3,2"}, 3),  # OpenMP's syntax for nested parallelism
        ({"PYCONV_NUM_THREADS": "", "OMP_NUM_THREADS": "3"}, 3),
    ],
)
def test_default_thread_count_follows_environment(variables, count):
    assert int(run_python("import pyconv; print(pyconv.get_num_threads())", **variables).stdout) == count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity masks")
def test_default_thread_count_follows_affinity_mask():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import pyconv"
    assert int(run_python(f"{code}; print(pyconv.get_num_threads())").stdout) == 1


def make_cgroup_v1_files(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": str(quota), f"{directory}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cpu_count"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {}, None),
        ("0::/pod/job", {"pod/job/cpu.max": "400000 100000"}, 4),
        ("0::/pod/job", {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "200000 100000"}, 2),
        (
            "5:memory:/other\n4:cpu,cpuacct:/job",
            make_cgroup_v1_files("cpu,cpuacct/job", 200000) | make_cgroup_v1_files("cpu/job", 200000),
            2,
        ),
        # The container's own cgroup is mounted as the root.
        (
            "4:cpu,cpuacct:/docker/1f3a",
            make_cgroup_v1_files("cpu,cpuacct", 300000) | make_cgroup_v1_files("cpu", 300000),
            3,
        ),
        ("4:cpu:/", make_cgroup_v1_files("cpu", -1), None),
        (None, {}, None),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, cpu_count):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cpu_quota(tmp_path) == cpu_count


V1_MOUNT = "cgroup cgroup rw,cpu,cpuacct"
V2_MOUNT = "cgroup2 cgroup2 rw"


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
@pytest.mark.parametrize(
    ("membership", "mount", "files", "cpu_count"),
    [
        ("0::/a b:c", f"/ /mnt rw - {V2_MOUNT}", {"mnt/a b:c/cpu.max": "300000 100000"}, 3),
        ("0::/\udcff\x85\r", f"/ /mnt rw - {V2_MOUNT}", {"mnt/\udcff\x85\r/cpu.max": "300000 100000"}, 3),
        ("0::/a b/job", rf"/a\040b /m\040n rw shared:4 - {V2_MOUNT}", {"m n/job/cpu.max": "200000 100000"}, 2),
        ("0::/../job", f"/ /mnt rw - {V2_MOUNT}", {"mnt/cpu.max": "100000 100000", "job/cpu.max": "1 1"}, None),
        ("4:cpu,cpuacct:/pod/job", f"/pod /mnt rw - {V1_MOUNT}", make_cgroup_v1_files("mnt/job", 200000), 2),
        ("4:cpu,cpuacct:/pod", f"/pod /mnt rw - {V1_MOUNT}", make_cgroup_v1_files("mnt/pod", 200000), None),
        ("4:cpu,cpuacct:/pod2", f"/pod /mnt rw - {V1_MOUNT}", make_cgroup_v1_files("mnt", 200000), None),
    ],
    ids=["space", "not UTF-8", "escapes", "other namespace", "mount root", "child of same name", "outside mount"],
)
def test_cgroup_quotas_follow_mountinfo(tmp_path, membership, mount, files, cpu_count):
    mountinfo = f"20 1 8:1 / /\udcfe rw - ext4 /dev/sda1 rw\n30 20 0:26 {mount}"
    for name, text in (files | {"proc/self/cgroup": membership, "proc/self/mountinfo": mountinfo}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(os.fsencode(text + "\n"))
    assert read_cpu_quota(tmp_path) == cpu_count


@pytest.mark.parametrize(
    "statements",
    [
        "reload(pyconv); reload(pyconv._threadpoolctl); reload(pyconv); import threadpoolctl",
        "import threadpoolctl; reload(pyconv); reload(threadpoolctl)",
        "del sys.modules['pyconv'], sys.modules['pyconv._threadpoolctl']; import pyconv, threadpoolctl",
    ],
)
def test_threadpoolctl_registers_once_after_reload(statements):
    run_python(f"""
        import sys, pyconv
        from importlib import reload

        finder_count = len(sys.meta_path)
        {statements}
        assert len(sys.meta_path) == finder_count
        assert [pool["internal_api"] for pool in threadpoolctl.threadpool_info()].count("pyconv") == 1
    """)


def test_threadpoolctl_reports_and_limits_thread_count():
    pyconv.set_num_threads(3)
    assert [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["internal_api"] == "pyconv"] == [3]
    with threadpoolctl.threadpool_limits(1):
        assert pyconv.get_num_threads() == 1
    assert pyconv.get_num_threads() == 3


@pytest.mark.parametrize("modules", ["pyconv, threadpoolctl", "threadpoolctl, pyconv"])
def test_threadpoolctl_in_either_import_order(modules):
    code = f"import {modules}; threadpoolctl.threadpool_limits(1); print(pyconv.get_num_threads())"
    assert int(run_python(code, PYCONV_NUM_THREADS="3").stdout) == 1


@pytest.mark.parametrize("name", pyconv.info()["isas"])
def test_environment_selects_isa(name):
    assert (
        run_python(PARALLEL_CONV_SCRIPT + "        print(pyconv.info()['isa'])", PYCONV_ISA=name).stdout.strip() == name
    )


@pytest.mark.parametrize("name", ["mmx", "avx2" if "neon" in pyconv.info()["isas"] else "neon"])
def test_unsupported_isa_raises_at_import(name):
    message = run_python("import pyconv", check=False, PYCONV_ISA=name).stderr.splitlines()[-1]
    assert all(fragment in message for fragment in ("PYCONV_ISA", name, "portable"))


def test_import_loads_only_numpy():
    code = "import sys, numpy; initial = set(sys.modules); import pyconv; print(*set(sys.modules) - initial)"
    loaded = {name.partition(".")[0] for name in run_python(code).stdout.split()}
    assert loaded & set(importlib.metadata.packages_distributions()) <= {"pyconv", "numpy"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("count", [1, 3])
def test_thread_pool_has_requested_size(count):
    code = "import os, numpy; initial = len(os.listdir('/proc/self/task'))\nif True:" + PARALLEL_CONV_SCRIPT
    code += "        print(len(os.listdir('/proc/self/task')) - initial + 1)"
    assert int(run_python(code, PYCONV_NUM_THREADS=str(count)).stdout) == count


def test_conv2d_releases_gil():
    """With a very long switch interval, the main thread runs during the calls only if they release the GIL."""
    x = random_normal((1, 64, 300, 300))
    weight = random_normal((64, 64, 5, 5))
    events = []
    out = pyconv.conv2d(x, weight)

    def run_worker():
        for _ in range(5):
            pyconv.conv2d(x, weight, out=out)
        events.append("worker finished")

    original_interval = sys.getswitchinterval()
    thread = threading.Thread(target=run_worker)
    sys.setswitchinterval(1000)
    try:
        thread.start()
        events.append("main thread ran")
        thread.join()
    finally:
        sys.setswitchinterval(original_interval)
    assert events == ["main thread ran", "worker finished"]


def test_concurrent_calls_while_thread_count_changes():
    weight = random_normal((32, 32, 3, 3))
    images = [random_normal((1, 32, 40 + n, 60), [np.float32, np.float64][n % 2]) for n in range(16)]
    shared_layer = pyconv.Conv2d(weight)
    barrier = threading.Barrier(16)
    finished = threading.Event()

    def run_operators(x, layer):
        y = layer(x)
        return y, pyconv.conv2d(x, weight), pyconv.max_pool2d(x, 2), pyconv.grad.conv2d(y, x, weight).weight

    def run_worker(x, expected_arrays):
        barrier.wait()  # so that they also race to pack the shared layer
        for _ in range(10):
            for actual, expected in zip(run_operators(x, shared_layer), expected_arrays, strict=True):
                assert_equal(actual, expected)

    def change_thread_count():
        for count in itertools.cycle([1, 8, 2, 5]):
            pyconv.set_num_threads(count)
            if finished.wait(0.001):
                return

    expected_results = [run_operators(x, pyconv.Conv2d(weight)) for x in images]
    with ThreadPoolExecutor(17) as pool:
        changer = pool.submit(change_thread_count)
        try:
            list(pool.map(run_worker, images, expected_results))
        finally:
            finished.set()
        changer.result()


@pytest.mark.parametrize("busy", [False, True])
def test_conv2d_works_after_fork(busy):
    """If `busy`, another thread is inside conv2d during the fork."""
    run_python(
        PARALLEL_CONV_SCRIPT
        + f"""
        import signal, threading
        finished = threading.Event()

        def run_conv_repeatedly():
            while {busy} and not finished.is_set():
                run_conv()

        threading.Thread(target=run_conv_repeatedly, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(300)
                run_conv()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            run_conv()
        finished.set()
        """,
        PYCONV_NUM_THREADS="4",
    )


@pytest.mark.parametrize(
    "final_code",
    [
        "pass",
        "import time; time.sleep(0.3)",
        "import threading; threading.Thread(target=lambda: any(iter(run_conv, 1)), daemon=True).start(); run_conv()",
        "import atexit; atexit.register(run_conv)",
    ],
    ids=["workers spin", "workers sleep", "call in daemon thread", "call in atexit handler"],
)
def test_interpreter_exits_cleanly(final_code):
    assert run_python(f"{PARALLEL_CONV_SCRIPT}        {final_code}", PYCONV_NUM_THREADS="4").stderr == ""
