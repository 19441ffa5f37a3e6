import sys
import textwrap
from typing import NamedTuple

import numpy as np
import pytest

from feedline.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(arg) for arg in args])
        return Result(exit.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def on_script(cli, tmp_path):
    """Runs a command on the `ds` of a script, whose own lines start at line 2."""

    def run(command, source, *args):
        name = f"train{len(list(tmp_path.glob('*.py'))) or ''}.py"
        (tmp_path / name).write_text(
            "import time, numpy as np, feedline as fl\n" + textwrap.dedent(source).lstrip()
        )
        return cli(command, f"{name}:ds", *args)

    return run


@pytest.fixture
def picture():
    """Makes a smooth colour image."""
    random = np.random.default_rng(0)

    def make(height, width):
        y, x = np.mgrid[:height, :width, :1][:2]
        waves = np.sin(x / random.uniform(3, 6) + random.uniform(0, 6, 3)) * np.cos(y / random.uniform(3, 6))
        return (127 + 120 * waves).astype(np.uint8)

    return make
