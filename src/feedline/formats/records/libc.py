"""The C library's calls for reading files, in a form that kernels can use."""

import ctypes
import functools
import mmap
import os

import numpy as np

OPEN, CLOSE, PREAD, SAFE_COPY = range(4)


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(None)
    word = ctypes.c_ssize_t
    library.mmap.argtypes, library.mmap.restype = [word] * 6, word
    library.munmap.argtypes = [word] * 2
    return library


@functools.cache
def functions() -> np.ndarray:
    """The addresses of the calls. They differ between runs, so cached kernels take them as an argument."""
    found = [getattr(_library(), name, None) for name in ("open", "close", "pread", "process_vm_writev")]
    return np.array([ctypes.cast(function, ctypes.c_void_p).value or 0 for function in found], np.int64)


@functools.cache
def has_safe_copy() -> bool:
    """Whether the system will copy memory within this process, which only Linux does, and not every sandbox.

    Touching a mapped page that its file has lost kills a process. `process_vm_writev` fails instead.
    """
    if not functions()[SAFE_COPY]:
        return False
    data = np.array([1, 0], np.uint8)
    spans = np.array([[data.ctypes.data, 1], [data.ctypes.data + 1, 1]], np.int64)
    arguments = os.getpid(), spans[0].ctypes.data, 1, spans[1].ctypes.data, 1, 0
    _library().process_vm_writev(*map(ctypes.c_ssize_t, arguments))
    return bool(data[1])


def map_file(descriptor: int, size: int) -> int:
    """The address of the file's bytes, or 0. Unlike Python's `mmap`, this keeps no descriptor."""
    address = _library().mmap(0, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    return 0 if address == -1 else address


def unmap(address: int, size: int) -> None:
    _library().munmap(address, size)
