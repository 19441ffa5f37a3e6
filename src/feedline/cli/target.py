"""`FILE.py:NAME`: a dataset in the user's own file."""

import contextlib
import inspect
import os
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import feedline as fl
from feedline.cli.terminal import WrongCall
from feedline.core.origin import Origin
from feedline.core.text import did_you_mean, listing

Target = Annotated[
    str,
    typer.Argument(metavar="FILE.py:NAME", help="A dataset, or a function of no arguments that returns one."),
]

_MODULE = "__pipeline__"  # Not "__main__", so that a script's training loop does not start.


def load(target: str) -> fl.Dataset:
    file, colon, name = target.rpartition(":")
    if not (colon and file and name):
        raise WrongCall(
            f"{target!r} is not of the form FILE.py:NAME.", "Name the dataset too, as in train.py:ds"
        )
    if not os.path.isfile(file):
        raise WrongCall(f"there is no file {file!r}.")
    with _blaming(file):
        names = _run(file)
    if name not in names:
        datasets = [key for key, value in names.items() if isinstance(value, fl.Dataset)]
        raise WrongCall(
            f"{file} defines no {name!r}.{did_you_mean(name, names)}",
            f"Its datasets are {listing(datasets)}."
            if datasets
            else 'Define it at the top level of the file, outside `if __name__ == "__main__":`.',
        )
    found = names[name]
    if callable(found):
        try:
            inspect.signature(found).bind()
        except (TypeError, ValueError):
            advice = f"Add a function that calls it, and name that:  def example(): return {name}(...)"
            raise WrongCall(f"{name} cannot be called without arguments.", advice) from None
        with _blaming(file):
            found = found()
    if not isinstance(found, fl.Dataset):
        advice = "Name the pipeline itself, as it is before to_torch(), to_jax() or iter()."
        raise WrongCall(f"{name} gives a {type(found).__name__}, not a dataset.", advice)
    return found


def _run(file: str) -> dict[str, Any]:
    """Run the file as Python would run a script that has no arguments."""
    import cloudpickle

    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = os.path.abspath(file)
    cloudpickle.register_pickle_by_value(module)  # Worker processes cannot import it.
    sys.path[:0], sys.argv = [os.path.dirname(module.__file__), os.getcwd()], [file]
    exec(compile(Path(file).read_bytes(), module.__file__, "exec"), vars(module))
    return vars(module)


@contextlib.contextmanager
def _blaming(file: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a message that cites their line."""
    try:
        yield
    except fl.FeedlineError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [Origin.at(f.filename, f.lineno or 0) for f in frames if f.filename == os.path.abspath(file)]
        problem = f"{file} raised {type(error).__name__}: {error}"
        raise fl.FeedlineError(problem, origin=lines[-1] if lines else None) from None
