"""`feedline warm`: every kernel, compiled beforehand."""

import os
import subprocess
from typing import Annotated

import typer

from feedline.cli import terminal
from feedline.core.compiling import cache, catalog, cpus, workers
from feedline.core.errors import FeedlineError
from feedline.core.storage import cache_folder
from feedline.core.text import counted, listing

_HELP = f"A family of CPUs to compile for, instead of this one's: {', '.join(cpus.FAMILIES)}, or all."


def warm(cpu: Annotated[list[str] | None, typer.Option(metavar="FAMILY", help=_HELP)] = None) -> None:
    """Compile every kernel into the cache folder, as for an image, so that no run waits for one."""
    chosen = _families(cpu or [])
    if not cache_folder("kernels"):
        raise FeedlineError(f"cannot write in {cache.folder()}.", "Set FEEDLINE_CACHE to another folder.")
    for name, family in chosen.items():
        _compile_for(name, family)
        kernels = counted(len(catalog.entries()), "kernel")
        terminal.say(("OK: ", terminal.GOOD), f"{kernels} for {name} CPUs, in {cache.folder()}")


def _families(names: list[str]) -> dict[str, cpus.Cpu]:
    own = {name: each for name, each in cpus.FAMILIES.items() if each == cpus.family()}
    if not names:
        return own or {cpus.own().name: cpus.own()}
    if unknown := [name for name in names if name not in (*cpus.FAMILIES, "all")]:
        raise terminal.WrongCall(
            f"no family is called {unknown[0]!r}.", f"There are {listing(cpus.FAMILIES)}."
        )
    if os.uname().machine != "x86_64":
        raise terminal.WrongCall("only an x86-64 machine can compile for these families.", "Leave out --cpu.")
    return {name: each for name, each in cpus.FAMILIES.items() if name in names or "all" in names}


def _compile_for(name: str, family: cpus.Cpu) -> None:
    env = os.environ | {"NUMBA_CPU_NAME": family.name, "NUMBA_CPU_FEATURES": family.features}
    command, stored = workers.command("serve_all", workers.count()), 0
    with (
        terminal.progress(f"Compiling for {name}", len(catalog.entries())) as advance,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as compiling,
    ):
        for line in compiling.stdout or ():
            stored += line == b"stored\n"
            advance(1)
    if stored < len(catalog.entries()):
        raise FeedlineError(
            f"only {stored} of {len(catalog.entries())} kernels reached {cache.folder()}.",
            "See that its disk has room, and that feedline supports this Numba: pip check",
        )
