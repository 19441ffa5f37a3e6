"""The C library's calls for reading files, in a form that kernels can use."""

import ctypes
import functools
import os

import numpy as np

OPEN, CLOSE, PREAD, SAFE_COPY = range(4)


@functools.cache
def library() -> ctypes.CDLL:
    libc, word = ctypes.CDLL(None), ctypes.c_ssize_t
    libc.mmap.argtypes, libc.mmap.restype = [word] * 6, word
    libc.munmap.argtypes = [word] * 2
    return libc


@functools.cache
def quick() -> ctypes.PyDLL:
    """For calls that take less time than getting the GIL back would."""
    return ctypes.PyDLL(None)


def address(name: str) -> int:
    """Where a function is, or 0 if this system lacks it."""
    return ctypes.cast(getattr(library(), name, 0), ctypes.c_void_p).value or 0


@functools.cache
def functions() -> np.ndarray:
    """The addresses of the calls. They differ between runs, so cached kernels take them as an argument."""
    return np.array([address(name) for name in ("open", "close", "pread", "process_vm_writev")], np.int64)


@functools.cache
def has_safe_copy() -> bool:
    """Whether the system will copy memory within this process, and report a lost page as an error.

    Only Linux does, and not in every sandbox.
    """
    if not functions()[SAFE_COPY]:
        return False
    data = np.array([1, 0], np.uint8)
    spans = np.array([[data.ctypes.data, 1], [data.ctypes.data + 1, 1]], np.int64)
    arguments = os.getpid(), spans[0].ctypes.data, 1, spans[1].ctypes.data, 1, 0
    library().process_vm_writev(*map(ctypes.c_ssize_t, arguments))
    return bool(data[1])
