"""What a stranger installs: built packages, in new environments, outside the checkout."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]
# The tests that need no framework. Those that want TensorFlow as an oracle skip.
CORE_TESTS = ["core", "graph", "ops", "dataset", "runtime", "scenarios/test_soundness.py"]


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


def environment(folder, *requirements, python=sys.executable):
    run(python, "-m", "venv", folder / "env")
    run(folder / "env/bin/pip", "install", "--quiet", "--only-binary", ":all:", *requirements)
    return folder / "env/bin"


def demo(tools, folder):
    """With nothing else on the path, so no compiler either."""
    assert "tensorflow" not in run(tools / "pip", "list")
    return run(tools / "feedline", "demo", cwd=folder, env={"PATH": str(tools), "HOME": str(folder)})


def core_tests(tools, folder):
    run(tools / "pip", "install", "--quiet", "pytest", "pytest-timeout", "hypothesis", "psutil")
    env = os.environ | {"FEEDLINE_CACHE": str(folder / "cache")}
    command = [tools / "pytest", "-q", "-p", "no:cacheprovider", *(f"tests/{each}" for each in CORE_TESTS)]
    subprocess.run(command, check=True, cwd=ROOT, env=env)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("feedline-*-py3-none-any.whl"))


def test_the_wheel_runs_the_demo(wheel, tmp_path):
    assert "feedline/py.typed" in zipfile.ZipFile(wheel).namelist()
    assert "ShapeError" in demo(environment(tmp_path, wheel), tmp_path)


def test_a_git_url_runs_the_demo(tmp_path):
    assert "ShapeError" in demo(environment(tmp_path, f"git+{ROOT.as_uri()}"), tmp_path)


def test_the_lowest_declared_dependencies(wheel, tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    tools = environment(tmp_path, wheel, *(re.sub(r">=([\d.]+).*", r"==\1", each) for each in declared))
    assert "ShapeError" in demo(tools, tmp_path)
    core_tests(tools, tmp_path)


def test_the_newest_python(wheel, tmp_path):
    if "NEWEST_PYTHON" not in os.environ:
        pytest.skip("set NEWEST_PYTHON to the newest interpreter that the dependencies support")
    tools = environment(tmp_path, wheel, python=os.environ["NEWEST_PYTHON"])
    assert "ShapeError" in demo(tools, tmp_path)
    core_tests(tools, tmp_path)
