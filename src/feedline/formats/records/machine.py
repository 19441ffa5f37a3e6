"""Loads, stores and C calls for kernels. None of them checks a bound: the caller does."""

from typing import Any

from feedline.core.kernel import intrinsic


def _load(bits: int) -> Any:
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(builder.inttoptr(args[0], ir.IntType(bits).as_pointer()), align=1)
        return builder.zext(value, ir.IntType(64))

    return types.int64(types.intp), generate


@intrinsic
def load8(typing: Any, address: Any) -> Any:
    return _load(8)


@intrinsic
def load32(typing: Any, address: Any) -> Any:
    return _load(32)


@intrinsic
def load64(typing: Any, address: Any) -> Any:
    return _load(64)


@intrinsic
def store32(typing: Any, address: Any, value: Any) -> Any:
    """Write the low 32 bits of `value`."""
    from numba import types
    from numba.core.cgutils import int32_t

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(builder.trunc(args[1], int32_t), builder.inttoptr(args[0], int32_t.as_pointer()), 1)

    return types.void(types.intp, types.int64), generate


@intrinsic
def call(typing: Any, function: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """Call the C function at an address. Its arguments travel in registers, so it ignores the spare ones."""
    from llvmlite import ir
    from numba import types
    from numba.core.cgutils import intp_t

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(intp_t, [intp_t] * 6)
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.intp(*[types.intp] * 7), generate
