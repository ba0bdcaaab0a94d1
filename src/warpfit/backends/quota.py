"""The CPU time that a container is allowed. With more threads than that, the kernel stalls them all."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path

# By controller, where none means the second version of control groups. The files hold a quota and a period.
_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def cores_allowed(root: Path = Path("/")) -> int:
    """Under the tightest quota of this process's control group and its parents. 0 if there is none."""
    quotas = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, group = line.split(":", 2)
            for controller in _FILES.keys() & controllers.split(","):
                for parent in (own := Path(group.lstrip("/")), *own.parents):
                    folder = root / "sys/fs/cgroup" / controller / parent
                    with suppress(OSError, ValueError):  # no quota is spelt "max", or -1
                        quota, period = " ".join((folder / x).read_text() for x in _FILES[controller]).split()
                        quotas.append(math.ceil(int(quota) / int(period)))
    return min((x for x in quotas if x > 0), default=0)
