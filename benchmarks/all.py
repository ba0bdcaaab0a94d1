"""Every table of docs/performance.md for one device, each benchmark in a process of its own."""

import subprocess
import sys
from pathlib import Path

from harness import argument_parser

BENCHMARKS = {
    "cuda": (
        "nms", "nms_hard", "oriented", "growth", "head", "exported", "drop_in", "primitives", "fuse",
        "opencl", "call_overhead", "first_call", "launches", "checks", "beside_cuda", "tensor_cores",
        "sampling", "attention", "sweep", "patched",
    ),
    "cpu": (
        "nms_cpu", "oriented", "growth", "head", "primitives", "fuse", "drop_in", "checks", "sampling",
        "sweep", "patched",
    ),
}  # fmt: skip
HERE = Path(__file__).parent


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these benchmarks")
    options, failed = parser.parse_args(), []
    for name in options.names or BENCHMARKS[options.device]:
        print(f"\n## benchmarks/{name}.py", flush=True)
        draws = (name, options.device) == ("nms", "cuda")
        chart = ["--chart", str(HERE.parent / "docs" / "nms.svg")] if draws else []
        if subprocess.run(
            [sys.executable, HERE / f"{name}.py", "--device", options.device, *chart]
        ).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
