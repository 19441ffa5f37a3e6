"""Calling the C library from kernels."""

from typing import Any

from feedline.core.kernel import intrinsic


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
