"""Instructions that the kernels need and Numba lacks."""

from typing import Any

import numpy as np

from feedline.core.kernel import intrinsic
from feedline.core.memory import read_only

BLOCK = 64  # The most bytes that one instruction here loads.
LANES = 8  # The varints that one round decodes.

signed: Any = np.int64  # In a kernel, this gives a plain integer.


def readable(data: np.ndarray) -> np.ndarray:
    """Bytes as the kernels take them: at least one block long, and read-only so that one signature serves."""
    return read_only(data if data.size >= BLOCK else np.append(data, np.zeros(BLOCK, np.uint8)))


def _load(context: Any, builder: Any, signature: Any, args: Any, kind: Any, size: int) -> tuple[Any, Any]:
    """Load `size` bytes at `data[at]`, or as much earlier as keeps them inside. Also returns how much."""
    data, at = context.make_array(signature.args[0])(context, builder, args[0]), args[1]
    last = builder.sub(data.nitems, at.type(size))
    place = builder.select(builder.icmp_unsigned("<", at, last), at, last)
    pointer = builder.bitcast(builder.gep(data.data, [place]), kind.as_pointer())
    return builder.load(pointer, align=1), builder.sub(at, place)


def _shifted(builder: Any, word: Any, bits: Any) -> Any:
    return builder.lshr(word, builder.and_(bits, bits.type(63)))


@intrinsic
def word_at(typing: Any, data: Any, at: Any) -> Any:
    """The 8 bytes at `data[at]` as a `uint64`. Any index is safe, and bytes past the end mean nothing."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, early = _load(context, builder, signature, args, args[1].type, 8)
        return _shifted(builder, word, builder.shl(early, early.type(3)))

    return types.uint64(data, types.int64), generate


@intrinsic
def varint_ends_at(typing: Any, data: Any, at: Any) -> Any:
    """A bit for each of the 64 bytes at `data[at]`, set where the byte ends a varint. Any index is safe."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block, early = _load(context, builder, signature, args, ir.VectorType(ir.IntType(8), BLOCK), BLOCK)
        ends = builder.bitcast(builder.icmp_signed(">=", block, block.type(None)), early.type)
        return _shifted(builder, ends, early)

    return types.uint64(data, types.int64), generate


@intrinsic
def eight_varints(typing: Any, source: Any, target: Any, ends: Any) -> Any:
    """Decode 8 varints from one address to another. Returns their size, and whether none has over 8 bytes.

    The mask of their `ends` tells where each starts, so no branch depends on a length and no load waits for
    another. It reads up to 73 bytes: the caller checks the bounds.
    """
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        b, word = builder, ir.IntType(64)
        vector = ir.VectorType(word, LANES)

        def each(value: int) -> Any:
            return vector([value] * LANES)

        words, start, ends = vector(None), word(0), args[2]
        for lane in range(LANES):
            first_bytes = b.load(b.inttoptr(b.add(args[0], start), word.as_pointer()), align=1)
            words = b.insert_element(words, first_bytes, cgutils.int32_t(lane))
            start = b.add(b.cttz(ends, cgutils.false_bit), word(1))
            ends = b.and_(ends, b.sub(ends, word(1)))
        last_bytes = b.and_(b.xor(words, each(-1)), each(0x8080808080808080))
        words = b.and_(words, b.xor(last_bytes, b.sub(last_bytes, each(1))))
        for low, gap in ((0x007F007F007F007F, 1), (0x00003FFF00003FFF, 2), (0x000000000FFFFFFF, 4)):
            high = b.and_(words, each(low << 8 * gap))
            words = b.or_(b.and_(words, each(low)), b.lshr(high, each(gap)))
        b.store(words, b.inttoptr(args[1], vector.as_pointer()), align=1)
        too_long = b.bitcast(b.icmp_unsigned("==", last_bytes, each(0)), ir.IntType(LANES))
        fit = b.icmp_unsigned("==", too_long, too_long.type(0))
        return context.make_tuple(b, signature.return_type, [start, fit])

    return types.Tuple((types.int64, types.boolean))(types.int64, types.int64, types.uint64), generate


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


@intrinsic
def integers_at(typing: Any, address: Any, count: Any) -> Any:
    """The `int64[count]` array at an address. It lets one kernel fill any number of columns."""
    from numba import types

    kind = types.Array(types.int64, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, stride = context.make_array(kind)(context, builder), args[1].type(8)
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[stride], itemsize=stride, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), generate
