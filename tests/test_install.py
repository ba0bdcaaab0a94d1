"""What a new user gets: an empty environment, far from the checkout, with no extras."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from detections import DATA, load_list

ROOT = Path(__file__).parents[1]

# These need a package index and a Git checkout.
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the checkout")]


def run(*command, folder, **variables):
    environment = {
        name: x for name, x in os.environ.items() if not name.startswith(("PYTHON", "WARPFIT", "CC"))
    }
    environment |= {"WARPFIT_CACHE_DIR": str(folder / "cache"), **variables}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def install(requirement, folder):
    run(sys.executable, "-m", "venv", "environment", folder=folder)
    programs = folder / "environment" / "bin"
    said = run(programs / "pip", "install", "--quiet", requirement, folder=folder)
    assert (programs / "warpfit").exists(), said
    return programs


def suppresses(programs, folder, **variables):
    said = run(
        programs / "warpfit", "nms", DATA / "deploy_group.npz", "--target", "cpu", folder=folder, **variables
    )
    return re.search(rf"kept +{len(load_list('deploy_group')['keep_by_class'])}\n", said) or pytest.fail(said)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, folder=folder)
    return next(folder.glob("warpfit-*-py3-none-any.whl"))


def test_the_wheel_holds_the_whole_package(wheel):
    source = {
        x.relative_to(ROOT / "src") for x in (ROOT / "src").rglob("*") if x.is_file() and x.suffix != ".pyc"
    }
    assert {"warpfit/py.typed", *map(str, source)} <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_runs_with_no_extras_and_with_no_compiler(way, wheel, tmp_path):
    origin = wheel.as_uri() if way == "wheel" else f"git+file://localhost{ROOT}"  # an older pip wants a host
    programs = install(f"warpfit @ {origin}", tmp_path)
    assert suppresses(programs, tmp_path)
    assert re.fullmatch(r"warpfit, version [\d.]+\n", run(programs / "warpfit", "--version", folder=tmp_path))

    assert suppresses(programs, tmp_path, PATH=str(programs))  # from the cache
    bare = {"PATH": str(programs), "WARPFIT_CACHE_DIR": str(tmp_path / "empty")}
    assert "warpfit[cc]" in run(programs / "warpfit", "nms", DATA / "demo.npz", folder=tmp_path, **bare)
    install(f"warpfit[cc] @ {origin}", tmp_path)
    assert suppresses(programs, tmp_path, **bare)
