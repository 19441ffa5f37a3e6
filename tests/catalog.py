"""Keeps `core/compiling/catalog.json`, the signatures that `feedline warm` compiles, true.

As a plugin (`pytest -p tests.catalog`), it adds each signature that the tests used and the catalog lacks,
drops those of kernels that are gone, and fails the run if that changed the file. As a script
(`python -m tests.catalog`), it records the order in which each example needs its kernels.
"""

import fcntl
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

from feedline.core.compiling import catalog, workers

ROOT = Path(__file__).parents[1]
BEFORE = pytest.StashKey()
FIRST_BATCH = """
import json, pathlib, sys
from examples.pipelines import {0} as example
from feedline.core.compiling import workers
folder = pathlib.Path(sys.argv[1])
if sys.argv[2] == "write":
    example.write_records(folder, 64)
else:
    with example.pipeline(folder).with_options(threads=1).iterator() as batches:
        next(batches)
        print(json.dumps(workers.used))
"""


def needs_of_examples(folder):
    """For each example, the kernels that a new process needs for its first batch."""
    needs = {}
    for name in sorted(path.stem for path in (ROOT / "examples" / "pipelines").glob("*.py")):
        (folder / name).mkdir()
        command = [sys.executable, "-c", FIRST_BATCH.format(name), folder / name]
        subprocess.run([*command, "write"], cwd=ROOT, check=True)
        needs[name] = json.loads(subprocess.check_output([*command, "read"], cwd=ROOT))
    return needs


def fits(entry):
    from numba.core.sigutils import normalize_signature

    kernel, signature = catalog.resolve(entry)
    if not (entry.startswith("feedline.") and hasattr(kernel, "compiled")):
        return False
    if "Literal[" in signature:  # Only another kernel calls it so, and compiles it then.
        return False
    return len(normalize_signature(signature)[0]) == len(inspect.signature(kernel.function).parameters)


def update(change):
    """Several processes of one test run may call it at once."""
    with catalog.FILE.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        before = json.load(file)
        after = {entry: places for entry, places in change(before).items() if fits(entry)}
        if after != before:
            lines = (f"{json.dumps(entry)}: {json.dumps(after[entry])}" for entry in sorted(after))
            file.seek(0)
            file.write("{\n" + ",\n".join(lines) + "\n}\n")
            file.truncate()


def pytest_sessionstart(session):
    session.config.stash[BEFORE] = catalog.FILE.read_bytes()


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    update(lambda entries: {entry: {} for entry in workers.used} | entries)
    if catalog.FILE.read_bytes() != session.config.stash[BEFORE]:
        print(f"\nThe kernels have changed, and {catalog.FILE} now follows them. Commit it.")
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        needs = needs_of_examples(Path(folder))
    update(
        lambda entries: {
            entry: {name: used.index(entry) for name, used in needs.items() if entry in used}
            for entry in set(entries).union(*needs.values())
        }
    )
