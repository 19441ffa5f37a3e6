"""Starting several ranks of a script, on loopback alone."""

import contextlib
import os
import socket
import subprocess
import sys

_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "JAX_PLATFORMS": "cpu"}


@contextlib.contextmanager
def started(count, *arguments, **environment):
    """The processes, with torchrun's variables."""
    common = {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), "OMP_NUM_THREADS": "1"}
    common |= _LOOPBACK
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


def torchrun(count, *arguments):
    """Runs a script under torchrun, and gives the finished process."""
    command = [sys.executable, __file__, f"--nproc-per-node={count}", *map(str, arguments)]
    with subprocess.Popen(
        command, env=os.environ | _LOOPBACK | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            errors = process.communicate()[1]
        finally:
            process.terminate()  # It ends its ranks.
    return subprocess.CompletedProcess(command, process.returncode, stderr=errors)


if __name__ == "__main__":
    from torch.distributed import TCPStore
    from torch.distributed import run as launcher

    # torchrun would listen on every interface, unless its store is there already.
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = TCPStore(host, port, None, True, multi_tenant=True, master_listen_fd=listener.detach())
    launcher.main([f"--master-addr={host}", f"--master-port={port}", *sys.argv[1:]])
