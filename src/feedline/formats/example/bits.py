"""Instructions that the kernels need and Numba lacks."""

from typing import Any

import numpy as np

from feedline.core.kernel import intrinsic


def readable(values: np.ndarray) -> np.ndarray:
    """A read-only view of bytes, so that a kernel has one signature whatever buffer it is given."""
    view = values.view(np.uint8)
    view.flags.writeable = False
    return view


def _load(context: Any, builder: Any, signature: Any, args: Any, kind: Any, size: int) -> Any:
    """Load `size` bytes from `data[at:]`. Those outside the array are not touched, and read as zero."""
    from numba.core import cgutils

    data, at = context.make_array(signature.args[0])(context, builder, args[0]), args[1]
    left = builder.sub(data.nitems, at)
    source = builder.gep(data.data, [at])
    result, partial = cgutils.alloca_once(builder, kind), cgutils.alloca_once(builder, kind)
    short = builder.icmp_signed("<", data.nitems, at.type(size))
    limit = builder.select(short, at.type(0), builder.sub(data.nitems, at.type(size - 1)))
    whole = builder.icmp_unsigned("<", at, limit)
    with builder.if_else(whole, likely=True) as (inside, at_the_end):
        with inside:
            builder.store(builder.load(builder.bitcast(source, kind.as_pointer()), align=1), result)
        with at_the_end:
            builder.store(kind(None), partial)
            count = builder.select(builder.icmp_unsigned("<", at, data.nitems), left, at.type(0))
            cgutils.raw_memcpy(builder, partial, source, count, 1)
            builder.store(builder.load(partial), result)
    return builder.load(result)


@intrinsic
def word_at(typing: Any, data: Any, at: Any) -> Any:
    """The 8 bytes at `data[at]` as a little-endian `uint64`. Safe at any index."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(context, builder, signature, args, ir.IntType(64), 8)

    return types.uint64(data, types.int64), generate


@intrinsic
def varint_ends_at(typing: Any, data: Any, at: Any) -> Any:
    """A bit for each of the 64 bytes at `data[at]`, set where the byte ends a varint. Safe at any index."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        block = _load(context, builder, signature, args, vector, 64)
        return builder.bitcast(builder.icmp_signed(">=", block, vector(None)), ir.IntType(64))

    return types.uint64(data, types.int64), generate


@intrinsic
def trailing_zeros(typing: Any, bits: Any) -> Any:
    from numba import types
    from numba.core import cgutils

    return types.int64(types.uint64), lambda _, builder, __, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def leading_zeros(typing: Any, bits: Any) -> Any:
    from numba import types
    from numba.core import cgutils

    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctlz(args[0], cgutils.false_bit)


@intrinsic
def count_ones(typing: Any, bits: Any) -> Any:
    from numba import types

    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


def _array_at(dtype: str) -> Any:
    from numba import types

    kind = types.Array(getattr(types, dtype), 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, stride = context.make_array(kind)(context, builder), args[1].type(np.dtype(dtype).itemsize)
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[stride], itemsize=stride, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), generate


@intrinsic
def integers_at(typing: Any, address: Any, count: Any) -> Any:
    """The `int64[count]` array at an address. It lets one kernel fill any number of columns."""
    return _array_at("int64")


@intrinsic
def float_bits_at(typing: Any, address: Any, count: Any) -> Any:
    """The `float32[count]` array at an address, as `int32`."""
    return _array_at("int32")


@intrinsic
def put_word(typing: Any, address: Any, word: Any) -> Any:
    """Store 8 bytes at an address. The caller checks the bounds."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return types.void(types.int64, types.uint64), generate
