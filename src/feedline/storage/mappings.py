"""Memory-mapped files that cannot kill the process.

Touching a mapped page that its file has lost raises SIGBUS. A handler puts a page of zeros there, so
the record fails its checksum like any other damage. A fault at any other address goes to whichever
handler was there before.
"""

import ctypes
import functools
import mmap
import os
import platform
import signal
import weakref

import numpy as np

from feedline.storage import libc

_MOST = 30_000  # Linux allows a process 65,530 mappings, by default.
_MAP_FIXED, _SA_SIGINFO, _SA_ONSTACK = 0x10, 0x4, 0x8000000

_ranges = np.zeros((_MOST, 2), np.int64)  # Each mapping's address and size, for the handler to search.
# Finalizers run at any moment, so there is no lock: taking a slot and giving it back are atomic.
_free = list(reversed(range(_MOST)))
_slots: dict[int, int] = {}

# A signal handler must not run Python, and this one is compiled in a few milliseconds.
_HANDLER = """
define void @on_bus_error(i32 %signal, ptr %info, ptr %context) {{
entry:
  %code_at = getelementptr i8, ptr %info, i64 8
  %code = load i32, ptr %code_at
  %address_at = getelementptr i8, ptr %info, i64 16
  %address = load i64, ptr %address_at
  %is_fault = icmp sgt i32 %code, 0
  br i1 %is_fault, label %search, label %sent
search:
  %slot = phi i64 [0, %entry], [%following, %next]
  %start_at = getelementptr [2 x i64], ptr inttoptr (i64 {ranges} to ptr), i64 %slot, i64 0
  %size_at = getelementptr i64, ptr %start_at, i64 1
  %start = load volatile i64, ptr %start_at
  %size = load volatile i64, ptr %size_at
  %offset = sub i64 %address, %start
  %is_ours = icmp ult i64 %offset, %size
  br i1 %is_ours, label %ours, label %next
next:
  %following = add i64 %slot, 1
  %more = icmp ult i64 %following, {slots}
  br i1 %more, label %search, label %foreign
ours:
  %page = and i64 %address, -{page}
  %got = call i64 inttoptr (i64 {mmap} to ptr)(i64 %page, i64 {page}, i32 {read}, i32 {zeros}, i32 -1, i64 0)
  %mended = icmp eq i64 %got, %page
  br i1 %mended, label %done, label %foreign
sent:  ; By `kill`, so it will not happen again by itself. It stays pending until this returns.
  call i32 inttoptr (i64 {raise_} to ptr)(i32 %signal)
  br label %foreign
foreign:  ; On return the access is tried again, and faults into the earlier handler.
  call i32 inttoptr (i64 {sigaction} to ptr)(i32 %signal, ptr inttoptr (i64 {earlier} to ptr), ptr null)
  br label %done
done:
  ret void
}}
"""


class _Action(ctypes.Structure):
    """Linux's `struct sigaction`."""

    _fields_ = (
        ("handler", ctypes.c_size_t),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_size_t),
    )


_earlier = _Action()
_installed: dict[str, int] = {}


def are_supported() -> bool:
    """Whether files can be mapped safely here, even if the handler is displaced."""
    return platform.machine() in ("x86_64", "aarch64") and libc.has_safe_copy()


def are_guarded() -> bool:
    """Whether our handler is the one in force. If another has displaced it, that one is left in place."""
    if os.environ.get("FEEDLINE_KEEP_SIGBUS"):
        return False
    now = _Action()
    libc.quick().sigaction(signal.SIGBUS, None, ctypes.byref(now))
    return now.handler == _handler()


def add(descriptor: int, size: int) -> int:
    """The address of the file's bytes, or 0. Unlike Python's `mmap`, this keeps no descriptor."""
    try:
        slot = _free.pop()
    except IndexError:
        return 0
    address = libc.library().mmap(0, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        _free.append(slot)
        return 0
    _ranges[slot], _slots[address] = (address, size), slot
    return address


def whole(path: str) -> np.ndarray:
    """A file's bytes, read-only. Only the pages that are touched are read."""
    with open(path, "rb") as file:
        if not (size := os.fstat(file.fileno()).st_size):
            return np.empty(0, np.uint8)
        if not (address := are_supported() and are_guarded() and add(file.fileno(), size)):
            return np.asarray(np.memmap(file, np.uint8, "r"))
    owner = _Owner({"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)})
    weakref.finalize(owner, remove, address).atexit = False
    return np.asarray(owner)


class _Owner:
    def __init__(self, interface: dict[str, object]) -> None:
        self.__array_interface__ = interface


def remove(address: int) -> None:
    slot = _slots.pop(address)
    size, _ranges[slot, 1] = int(_ranges[slot, 1]), 0
    libc.library().munmap(address, size)
    _free.append(slot)


@functools.cache
def _handler() -> int:
    """Install the handler, and give its address."""
    address = _compile()
    # Threads that get here together must not each take the other's handler for the earlier one.
    if _installed.setdefault("address", address) == address:
        action = _Action(handler=address, flags=_SA_SIGINFO | _SA_ONSTACK)
        libc.quick().sigaction(signal.SIGBUS, ctypes.byref(action), ctypes.byref(_earlier))
    return _installed["address"]


def _compile() -> int:
    from llvmlite import binding
    from numba.core.compiler_lock import global_compiler_lock

    source = _HANDLER.format(
        ranges=_ranges.ctypes.data,
        slots=_MOST,
        page=mmap.PAGESIZE,
        read=mmap.PROT_READ,
        zeros=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED,
        earlier=ctypes.addressof(_earlier),
        mmap=libc.address("mmap"),
        raise_=libc.address("raise"),
        sigaction=libc.address("sigaction"),
    )
    with global_compiler_lock:
        binding.initialize_native_target()  # Numba does so only for its first kernel.
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(opt=0, jit=True)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(source), machine)
        engine.finalize_object()
        address = engine.get_function_address("on_bus_error")
        engine.detach()  # The code must last as long as the process.
    return address
