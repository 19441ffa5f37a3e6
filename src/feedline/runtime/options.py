"""How a pipeline runs. No option changes what comes out."""

from dataclasses import dataclass

from feedline.core import host


@dataclass(frozen=True)
class Options:
    threads: int | None = None  # None: `default_threads()`.
    memory: int = 1 << 30  # Bytes of results that may wait to be taken.
    prefetch: int | None = None  # Elements to keep ready at least. 0: compute on the caller's thread.
    optimize: bool = True


def default_threads() -> int:
    """One for each core that is this process's to use."""
    return host.cores()
