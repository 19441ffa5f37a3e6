"""Raw memory operations for kernels. None of them checks a bound: the caller does."""

from typing import Any

import numpy as np

from feedline.core.kernel import intrinsic
from feedline.core.simd import fetch, routine


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written. A kernel that is given only these has one signature to compile."""
    view = array.view()
    view.flags.writeable = False
    return view


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """`copy_bytes(target_address, source_address, count)`: memcpy, which Numba's slices do not reach."""
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """The address of an array's first item, as a signed integer that mixes well with offsets."""
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, cgutils.intp_t)

    return types.intp(array), generate


prefetch = routine(fetch)
