"""`feedline warm`, and the catalog that it compiles."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import feedline as fl
from feedline.core.compiling import catalog, cpus
from feedline.core.kernel import Inline, Kernel
from tests.catalog import needs_of_examples

RECORD = "Record it: pytest -p tests.catalog, and python -m tests.catalog"


def test_mistakes_are_explained(cli, monkeypatch, tmp_path):
    assert "no family is called 'pentium'" in cli("warm", "--cpu", "pentium").err
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "file"))
    result = cli("warm")
    assert result.status == 1 and "cannot write in" in result.err


@pytest.mark.slow
def test_no_kernel_is_missing_from_the_catalog():
    names = {each.name for each in pkgutil.walk_packages(fl.__path__, "feedline.")} - {"feedline.__main__"}
    members = [each for name in names for each in vars(importlib.import_module(name)).values()]
    functions = [each.function for each in members if type(each) in (Kernel, Inline)]
    called = [function.__globals__.get(name) for function in functions for name in function.__code__.co_names]
    found, called = ({each for each in some if type(each) is Kernel} for some in (members, called))
    listed = {catalog.resolve(entry)[0] for entry in catalog.entries()}
    assert not [each.function for each in found - called - listed], RECORD
    assert None not in listed, RECORD


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_an_image_serves_another_cpu_of_its_family_with_nothing_compiled(tmp_path, monkeypatch):
    """Its files have moved, and have other times."""
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "built"))
    assert "OK: " in subprocess.check_output([sys.executable, "-m", "feedline", "warm"], text=True)
    shutil.copytree(tmp_path / "built", tmp_path / "cache", copy_function=shutil.copy)
    shutil.copytree(Path(fl.__file__).parent, tmp_path / "site" / "feedline", copy_function=shutil.copy)
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    if cpus.family() != cpus.own():
        monkeypatch.setenv("NUMBA_CPU_NAME", "x86-64-v3")
    before = sorted((tmp_path / "cache" / "kernels").rglob("*"))
    needs = needs_of_examples(tmp_path)
    assert sorted((tmp_path / "cache" / "kernels").rglob("*")) == before, RECORD
    for name, used in needs.items():
        assert set(used) == {entry for entry, places in catalog.entries().items() if name in places}, RECORD


READ_ONLY = """
import ctypes, os, feedline as fl
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    fl.range(9).shuffle().first()
print(os.access(os.environ["FEEDLINE_CACHE"], os.W_OK, effective_ids=True), bool(compiled.buffer))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it drops root's capabilities as Linux does")
def test_a_cache_that_cannot_be_written_is_still_read(tmp_path):
    def run():
        env = os.environ | {"FEEDLINE_CACHE": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", READ_ONLY], env=env, text=True).split()

    assert run() == ["True", "True"]
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    assert run() == ["False", "False"]
