"""Arrays, arguments, signals and disks as users really have them."""

import signal
import sys
import time

import numpy as np
import pytest
from detections import greedy_nms, load_list
from jit import scripts

import warpfit as wf


def odd_bools(count):
    raw = np.random.default_rng(count).choice(np.array([0, 0, 1, 2, 128, 255], np.uint8), count)
    return raw.view(bool), raw != 0


def test_any_byte_but_zero_is_true_in_a_kernel(target):
    @wf.kernel
    def use(mask, flipped, out):
        for i in wf.grid(len(mask) // 4):
            out[i, 0] = sum(wf.load(mask, 4 * i, lanes=4))
            out[i, 1] = mask[i] + 2 * (mask[i] == mask[i + 1]) + 4 * (not mask[i])
            out[i, 2] = wf.atomic_xor(flipped, i, True) + wf.atomic_cas(flipped, 16 + i, True, False)

    @wf.program
    def third(mask):
        return mask[2] + 0

    (odd, clean), out = odd_bools(64), np.zeros((16, 3), np.int32)
    flipped, ones = odd.view(np.uint8).copy().view(bool), clean.astype(int)
    use(odd, flipped, out)
    assert out[:, 0].tolist() == ones.reshape(16, 4).sum(1).tolist()
    assert out[:, 1].tolist() == (ones[:16] + 2 * (ones[:16] == ones[1:17]) + 4 * (1 - ones[:16])).tolist()
    assert out[:, 2].tolist() == (ones[:16] + ones[16:32]).tolist()
    assert flipped.view(np.uint8)[:32].tolist() == [*(1 - ones[:16]), *[0] * 16]
    assert third(np.full(3, 255, np.uint8).view(bool)) == 1


@pytest.mark.parametrize("machine", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_and_in_the_operators(machine):
    odd, clean = odd_bools(5000)
    with wf.target(machine):
        assert wf.sum(odd) == clean.sum() and wf.argmax(odd) == clean.argmax()
        np.testing.assert_array_equal(wf.flatnonzero(odd), np.flatnonzero(clean))
        np.testing.assert_array_equal(wf.cumsum(odd), np.cumsum(clean))
        np.testing.assert_array_equal(wf.fuse(lambda m: m ^ m[::-1])(odd), clean ^ clean[::-1])


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


class Quantity(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@wf.kernel
def double(x):
    for i, j in wf.grid(*x.shape):
        x[i, j] *= 2


@pytest.mark.parametrize(
    "x", [np.ma.masked_equal(np.eye(2), 0), np.eye(2).view(Quantity)], ids=["mask", "unit"]
)
@pytest.mark.parametrize("call", [wf.sum, wf.sort, double, wf.fuse(lambda x: x + 1)])
def test_a_subclass_with_another_meaning_is_refused_by_name(x, call):
    with pytest.raises(wf.ArgumentTypeError, match=type(x).__name__):
        call(x)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_one_that_only_holds_its_values_is_a_plain_array(tmp_path):
    plain = np.array([[4.0, 9], [3, 1]])
    on_disk = np.memmap(tmp_path / "x", float, "w+", shape=(2, 2))
    on_disk[:] = plain
    for x in (np.matrix(plain), plain.copy().view(Tagged), on_disk, np.ma.array(plain, copy=True)):
        double(x)
        assert (wf.sum(x), wf.argmax(x), wf.sum(x, (0, 1))) == (34, 1, 34)
        assert wf.sort(x, axis=None).tolist() == [2, 6, 8, 18]
        assert wf.cumsum(x, 0).tolist() == [[8, 18], [14, 20]]
    with pytest.raises(wf.ArgumentTypeError, match="matrix"):
        wf.fuse(lambda x: x * x)(np.matrix(plain))


@pytest.mark.parametrize("value", ["stable", np.int64, None, 2])
def test_a_flag_takes_a_bool(value):
    x, boxes = np.arange(3.0), np.zeros((1, 2, 4), np.float32)
    assert wf.sort(x, -1, np.True_).tolist() == [2, 1, 0]
    for name, call in {
        "descending": lambda: wf.argsort(x, -1, value),
        "largest": lambda: wf.topk(x, 1, -1, value),
        "exclusive": lambda: wf.cumsum(x, 0, value),
        "keepdims": lambda: wf.max(x, keepdims=value),
        "sigmoid": lambda: wf.multiclass_nms(boxes, boxes, score_threshold=0, iou_threshold=1, sigmoid=value),
        "checked": lambda: wf.kernel(checked=value),
    }.items():
        with pytest.raises(wf.ArgumentTypeError, match=f"{name} is .*; pass True or False"):
            call()


@pytest.mark.parametrize("machine", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("deploy_group", np.float32),
        *(pytest.param("eval_multilabel", x, marks=pytest.mark.slow) for x in (np.float16, np.float64, bool)),
        pytest.param("eval_30k", np.float32, marks=pytest.mark.slow),
    ],
)
def test_nms_takes_any_classes_and_a_threshold_in_an_array(machine, name, dtype):
    data = load_list(name)
    sign = np.where(np.arange(len(data["classes"])) % 2, -1, 1)
    classes = (data["classes"] % 4 * 0.25).astype(dtype)
    classes = np.where(classes == 0, 0.0 * sign, classes).astype(dtype)  # the two zeros are one class
    with wf.target(machine):
        keep = wf.batched_nms(data["boxes"], data["scores"], classes, np.array(0.5))
    numbered = np.unique(classes, return_inverse=True)[1]
    np.testing.assert_array_equal(keep, greedy_nms(data["boxes"], data["scores"], 0.5, numbered))


SPINNERS = """
    import signal

    @wf.kernel
    def plain(x, on):
        for i in wf.grid(len(x)):
            while on[0]:
                x[i] = wf.sin(x[i]) + wf.load(x, i, order="volatile") % 1

    @wf.kernel(block=4)
    def with_barriers(x, on):
        for _ in range(on[0] * 10**15):
            wf.barrier()
            x[wf.thread_idx.x] = wf.block_idx.x

    @wf.kernel
    def counted(x, on):
        for i in wf.grid(len(x)):
            for _ in range(on[0] * 10**15):
                x[i] = wf.sin(x[i]) + 1

    x = np.zeros(100_000)
    for kernel in (plain, with_barriers[8], counted):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        kernel(x, np.zeros(1, int))
        try:
            print("ready", flush=True)
            kernel(x, np.ones(1, int))
        except KeyboardInterrupt:
            print(counts_up(100_000), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sends signals")
def test_ctrl_c_stops_a_cpu_kernel_and_the_next_call_works(tmp_path):
    process = scripts.start(tmp_path, SPINNERS, WARPFIT_TARGET="cpu")
    try:
        for _ in range(3):
            assert process.stdout.readline() == "ready\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "True\n"
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.stdout.close()


@pytest.mark.skipif(sys.platform != "linux", reason="sends signals")
def test_ctrl_c_in_a_print_leaves_the_c_library_usable(tmp_path):
    code = """
        import ctypes, signal, threading

        @wf.kernel
        def chatter(x, times: int):
            for i in wf.grid(len(x)):
                for j in range(times):
                    print(i, j, x[i])

        signal.signal(signal.SIGINT, signal.default_int_handler)
        output, x = os.dup(1), np.ones(4096)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        chatter(x, 1)
        signal.alarm(30)  # a lock that was left held would hang the process
        for _ in range(20):
            try:
                threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
                chatter(x, 10**9)
            except KeyboardInterrupt:
                ctypes.CDLL(None).fflush(None)
        os.dup2(output, 1)
        chatter(x[:1], 1)
    """
    assert scripts.run(tmp_path, code, WARPFIT_TARGET="cpu") == ["0", "0", "1.0"]


def test_a_long_line_is_printed_whole(capfd):
    @wf.kernel(block=1)
    def pad(value: int):
        print(f"{value:9000d}")

    with wf.target("cpu"):
        pad[1](7)
    assert capfd.readouterr().out == f"{7:9000d}\n"


def test_a_child_forked_while_another_thread_loads_an_operator(tmp_path):
    code = """
        import signal, threading, time

        x = np.arange(5.0)
        thread = threading.Thread(target=lambda: wf.argmax(x))
        thread.start()
        while "warpfit.derived" not in sys.modules:
            time.sleep(0.001)
        if not (child := os.fork()):
            signal.alarm(120)
            os._exit(int(wf.argmax(x)))
        thread.join()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert scripts.run(tmp_path, code, WARPFIT_TARGET="cpu") == ["4"]


def test_a_full_disk_is_named(tmp_path):
    code = """
        import resource

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            counts_up(3)
        except wf.TargetError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        print(counts_up(3))
    """
    folders = {"TMPDIR": str(tmp_path), "WARPFIT_CACHE_DIR": str(tmp_path / "empty")}
    said = scripts.run(tmp_path, code, WARPFIT_TARGET="cpu", **folders)
    assert str(tmp_path) in said and "TMPDIR" in said and said[-1] == "True"
