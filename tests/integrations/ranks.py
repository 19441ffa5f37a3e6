"""Starting several ranks of a script, on loopback alone."""

import contextlib
import os
import subprocess
import sys


@contextlib.contextmanager
def started(count, *arguments, **environment):
    """The processes, with torchrun's variables. torchrun itself would listen on every interface."""
    common = {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), "OMP_NUM_THREADS": "1"}
    common |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | common | {"RANK": str(rank), "LOCAL_RANK": str(rank)} | environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
            process.stdout.close()


def run(count, *arguments, **environment):
    """What each rank printed."""
    with started(count, *arguments, **environment) as processes:
        printed = [process.communicate()[0] for process in processes]
        assert [process.returncode for process in processes] == [0] * count, printed
        return printed
