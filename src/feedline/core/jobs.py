"""Running several kernels on one row before going on to the next, all without the GIL.

A job kernel takes one row of an int64 table, which holds its sizes and addresses, and says whether it did
the job. They are called through pointers, so that each is compiled once however they are combined.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedline.core.kernel import Kernel, kernel
from feedline.core.simd import Lanes, routine


def job_kernel(function: Callable[[Any], bool]) -> Kernel:
    """Compile `function(job)` for `run_jobs`. It must neither allocate nor raise."""
    return Kernel(function, _nrt=False, no_cfunc_wrapper=False)


class Phase(NamedTuple):
    kernel: Kernel
    jobs: np.ndarray  # int64[rows, fields]
    owned: Any = None  # Memory that the jobs' addresses point into.


def run_jobs(*phases: Phase) -> list[int]:
    """Take each row through the phases. Gives the rows that a kernel declined, which went no further."""
    calls = np.array([(_entry(each), jobs.ctypes.data, jobs.strides[0]) for each, jobs, _ in phases])
    declined = np.zeros(len(phases[0].jobs), bool)
    _run(calls, declined)
    return declined.nonzero()[0].tolist()


@functools.cache
def _entry(each: Kernel) -> int:
    from numba import types

    arguments = (types.CPointer(types.int64),)
    each.compiled.compile(arguments)
    result = each.compiled.overloads[arguments]
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


@kernel
def _run(calls: np.ndarray, declined: np.ndarray) -> None:
    for row in range(len(declined)):
        for phase in range(len(calls)):
            if not _call(calls[phase, 0], calls[phase, 1] + row * calls[phase, 2]):
                declined[row] = True
                break


@routine
def _call(entry: Lanes, job: Lanes) -> Lanes:
    from llvmlite import ir

    builder, pointer = entry.builder, ir.IntType(64).as_pointer()
    function = builder.inttoptr(entry.value, ir.FunctionType(ir.IntType(8), [pointer]).as_pointer())
    return Lanes(builder, builder.call(function, [builder.inttoptr(job.value, pointer)]), "uint8") & 1
