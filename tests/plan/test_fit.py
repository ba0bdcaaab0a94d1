import pickle

import pytest

from warpfit import plan
from warpfit.errors import FitError, FitParts, FitWarning
from warpfit.plan import Resources
from warpfit.plan.fit import registers_for_threads


@pytest.mark.parametrize(
    ("chip", "resources", "block", "shared", "message"),
    [
        (
            "Jetson Nano",
            Resources(35),
            (1024, 1, 1),
            0,
            r"nms needs 40960 registers a block \(35 a thread x 1024 threads.*"
            r"Jetson Nano \(sm_53\) allows 32768: "
            r"use a block of at most 768 threads, or .*__launch_bounds__\(1024\) to hold it to 32 registers",
        ),
        (
            "sm_90",
            Resources(8),
            (64, 32, 1),
            0,
            "2048 threads a block, but sm_90 allows 1024: use a block of",
        ),
        ("sm_90", Resources(8), (1, 1, 65), 0, "65 threads along the block's z axis, but sm_90 allows 64"),
        ("sm_90", Resources(300), (1, 1, 1), 0, "300 registers a thread, but sm_90 allows 255"),
        ("sm_90", Resources(8, max_threads=256), (257, 1, 1), 0, "launch bounds on sm_90 allow 256"),
        ("sm_53", Resources(8), (1, 1, 1), 49153, "49153 bytes .* allows 49152: use 1 bytes less"),
        (
            "sm_75",
            Resources(8, shared_bytes=16),
            (32, 1, 1),
            65536,
            r"65552 bytes .*\(16 static \+ 65536 dynamic\), but sm_75 allows 65536 even with the opt-in",
        ),
    ],
)
def test_refusals_name_need_limit_chip_and_remedy(chip, resources, block, shared, message):
    with pytest.raises(FitError, match=message):
        plan.require_fit(plan.chip(chip), resources, block, shared, name="nms")


@pytest.mark.parametrize("name", ["sm_53", "sm_60", "sm_90"])
def test_the_suggested_register_count_is_the_most_that_launches(name):
    chip = plan.chip(name)
    for threads in range(1, 1025, 31):
        launching = [
            r for r in range(256) if plan.occupancy(chip, registers=r, threads=threads).blocks_per_sm
        ]
        assert registers_for_threads(chip, threads) == max(launching)


@pytest.mark.parametrize(
    ("resources", "threads", "expected"),
    [
        (Resources(32), 256, plan.Occupancy(8, 1.0, "threads")),
        (Resources(32), 32, plan.Occupancy(32, 0.5, "blocks")),
        (Resources(128), 256, plan.Occupancy(2, 0.25, "registers")),
        (Resources(32, shared_bytes=100_000), 256, plan.Occupancy(2, 0.25, "shared memory")),
        (Resources(32, barriers=16), 128, plan.Occupancy(4, 0.25, "barriers")),
        (Resources(32, max_threads=128), 256, plan.Occupancy(0, 0.0, "threads")),
    ],
)
def test_limiters(resources, threads, expected):
    assert plan.kernel_occupancy(plan.chip("H100"), resources, threads) == expected


def test_bad_arguments():
    with pytest.raises(ValueError, match="threads must be at least 1, not 0"):
        plan.occupancy("T4", registers=32, threads=0)
    with pytest.raises(ValueError, match="registers must be at least 0, not -1"):
        Resources(-1)
    with pytest.raises(TypeError, match=r"shared_bytes must be an integer, not 1\.5"):
        plan.occupancy("T4", registers=32, threads=32, shared_bytes=1.5)
    with pytest.raises(FitError, match="bytes of shared memory"):
        plan.best_block("T4", registers=32, shared_bytes=10**6)
    with pytest.raises(
        ValueError, match=r"wf.chip\('sm_53', sm_count=...\) or a product such as 'Jetson Nano'"
    ):
        plan.best_block("sm_53", registers=32)


@pytest.mark.parametrize("kind", [FitError, FitWarning])
@pytest.mark.parametrize("parts", [None, FitParts("k", "needs more", "use less")])
def test_parts_survive_pickling(kind, parts):
    copy = pickle.loads(pickle.dumps(kind("text", parts=parts) if parts else kind("text")))
    assert (type(copy), str(copy), copy.parts) == (kind, "text", parts)
