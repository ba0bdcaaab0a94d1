"""Python threads, CUDA streams, fork, and the CPU's workers."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from detections import load_list
from jit import scripts

import warpfit as wf
from warpfit.backends.quota import cores_allowed
from warpfit.errors import ArgumentError
from warpfit.jit import dispatch

MACHINES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
linux_only = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="reads /proc")


@wf.kernel
def add(x, out):
    for i in wf.grid(len(x)):
        out[i] += x[i]


def triple(x):
    """Wrong if another call clears or adds to its scratch."""
    total = wf.scratch(x.dtype, len(x), zeroed=True)
    add(x, total)
    add(x, total)
    add(total, x)


def together(work, threads=6):
    gate = threading.Barrier(threads)

    def at_once(number):
        gate.wait()
        return work(number)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(at_once, range(threads)))


@pytest.mark.parametrize("machine", MACHINES)
def test_threads_compile_once_and_share_no_scratch(machine, builds):
    compiled = wf.program(triple)

    def work(number):
        values = np.arange(70_000, dtype=("int32", "int64")[number % 2]) + number
        with wf.target(machine):
            for _ in range(30):
                compiled(x := values.copy())
                np.testing.assert_array_equal(x, 3 * values)

    with wf.target(machine):  # the threads are to race for the variants, not to name the target first
        together(work)
    assert len(builds) == 2


@pytest.mark.parametrize("machine", MACHINES)
def test_nms_from_several_threads(machine):
    lists = [load_list(name) for name in ("deploy_group", "eval_multilabel")]

    def work(number):
        data = lists[number % 2]
        with wf.target(machine):
            for _ in range(5):
                keep = wf.nms(data["boxes"], data["scores"], float(data["iou_threshold"]))
                np.testing.assert_array_equal(keep, data["keep"])

    together(work)


def test_a_compiled_call_does_not_wait_for_another_threads_compiler(monkeypatch):
    double, build = wf.program(lambda n: 2 * n), dispatch.build
    assert (double(1), double(1.5)) == (2, 3)

    def build_after_a_call(*arguments):
        assert pool.submit(double, 4).result(timeout=60) == 8
        return build(*arguments)

    monkeypatch.setattr(dispatch, "build", build_after_a_call)
    with ThreadPoolExecutor(1) as pool:
        assert wf.program(lambda n: n)(1) == 1


def test_nor_does_asking_what_a_compiled_call_accesses():
    call = (), None, (np.ones(2), out := np.ones(2))
    add.dispatcher.accesses(*call)
    with ThreadPoolExecutor(1) as pool, dispatch.compiling:
        (written,) = pool.submit(add.dispatcher.accesses, *call).result(timeout=60)[1]
    assert written is out


def test_only_a_backends_first_variant_opens_its_device_on_a_thread(monkeypatch):
    same = wf.program(lambda n: n)
    assert same(1) == 1
    monkeypatch.delattr(dispatch, "side_by_side")
    assert same(1.5) == 1.5


def test_a_thread_compiles_after_the_main_thread_has_ended(tmp_path):
    code = """
        import threading
        count_up(np.zeros(1))
        threading.Thread(target=lambda: threading.main_thread().join() or print(counts_up(9))).start()
    """
    assert scripts.run(tmp_path, code) == ["True"]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.frameworks
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_streams_share_no_scratch(library):
    framework, compiled = pytest.importorskip(library), wf.program(triple)
    if library == "torch":
        streams, within = [framework.cuda.Stream() for _ in range(4)], framework.cuda.stream
        upload = lambda x: framework.from_numpy(x).cuda()  # noqa: E731
    else:
        streams, within = [framework.cuda.Stream(non_blocking=True) for _ in range(4)], lambda x: x
        upload = framework.asarray
    values, arrays = [np.arange(1 << 18, dtype=np.int64) + k for k in range(4)], []
    for stream, x in zip(streams, values, strict=True):
        with within(stream):
            arrays.append(upload(x))
    for _ in range(20):  # nothing waits, so the streams' calls are in flight together
        for stream, x in zip(streams, arrays, strict=True):
            with within(stream):
                compiled(x)
    for stream, x, original in zip(streams, arrays, values, strict=True):
        stream.synchronize()
        np.testing.assert_array_equal(x.cpu().numpy() if library == "torch" else x.get(), original * 3**20)


COUNT_WORKERS = """
        def workers():
            counts_up(1)  # compiles, and is too small for a second thread
            before = set(os.listdir("/proc/self/task"))
            assert counts_up(1 << 23) and counts_up(1 << 23)
            return len(set(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(("limit", "cores"), [("", 2), ("1", 2), ("64", 2), ("2", 3), ("2", 1)])
def test_the_variable_and_the_affinity_mask_bound_the_threads(tmp_path, limit, cores):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    code = f"""{COUNT_WORKERS}
        os.sched_setaffinity(0, {allowed})
        print(1 + workers())
    """
    expected = min(int(limit or cores), len(allowed))
    assert scripts.run(tmp_path, code, WARPFIT_NUM_THREADS=limit) == [str(expected)]


@pytest.mark.parametrize("limit", ["0", "-2", "many", "1.5", "4 cores"])
def test_a_bad_thread_limit_is_refused(monkeypatch, limit):
    monkeypatch.setenv("WARPFIT_NUM_THREADS", limit)
    with pytest.raises(ArgumentError, match=f"WARPFIT_NUM_THREADS is '{limit}'.*set it to 1 or more"):
        wf.program(triple)(np.zeros(3))


@linux_only
def test_forked_children_start_workers_of_their_own(tmp_path):
    """The parent forks while another of its threads has the pool."""
    code = f"""{COUNT_WORKERS}
        import multiprocessing, threading

        def child(_):
            count_up(x := np.zeros(3))  # a variant that the parent lacks
            return x.tolist() == [0, 1, 2] and workers() == in_parent

        def keep_busy(x):
            while not done.is_set():
                count_up(x)

        in_parent, done = workers(), threading.Event()
        threading.Thread(target=keep_busy, args=[np.zeros(1 << 22, np.int32)]).start()
        try:
            with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
                print(*pool.map(child, range(3), chunksize=1), counts_up(1 << 20))
        finally:
            done.set()
    """
    assert scripts.run(tmp_path, code, WARPFIT_NUM_THREADS="4") == ["True"] * 4


@pytest.mark.slow
@pytest.mark.frameworks
def test_dataloader_workers(tmp_path):
    pytest.importorskip("torch")
    code = """
        import torch
        from detections import load_list

        data = load_list("eval_multilabel")

        class Detections(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, _):
                boxes, scores = torch.from_numpy(data["boxes"]), torch.from_numpy(data["scores"])
                keep = wf.nms(boxes, scores, float(data["iou_threshold"]))
                return counts_up(1 << 20) and keep.tolist() == data["keep"].tolist()

        assert counts_up(1 << 20)
        print(*torch.utils.data.DataLoader(Detections(), None, num_workers=2, multiprocessing_context="fork"))
    """
    assert scripts.run(tmp_path, code) == ["True"] * 4


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 0),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000", "cpu.max": "8 1"}, 2),
        (
            "2:cpu,cpuacct:/docker/x\n1:memory:/",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 0),
        ("0::/", {}, 0),
    ],
)
def test_a_containers_quota_is_read(tmp_path, groups, files, cores):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": x for k, x in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores_allowed(tmp_path) == cores


@linux_only
@pytest.mark.parametrize(("limit", "threads"), [("", 1), ("2", 2)])
def test_a_quota_bounds_the_threads_unless_the_variable_is_set(tmp_path, limit, threads):
    code = f"""{COUNT_WORKERS}
        from warpfit.backends import cpu
        cpu.cores_allowed = lambda: 1
        print(1 + workers())
    """
    expected = min(threads, len(os.sched_getaffinity(0)))
    assert scripts.run(tmp_path, code, WARPFIT_NUM_THREADS=limit) == [str(expected)]
