"""Explicit vector code for kernels, for the loops that a compiler does not vectorise well by itself.

A `@routine` runs once, while a kernel that calls it is compiled, and each operation on a `Lanes` emits
one LLVM instruction. LLVM maps them to whatever the CPU has. Nothing here checks a bound: the caller does.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline.core.kernel import Kernel, cpu_features, intrinsic

# A loop that writes a column fetches its target this many bytes ahead. Otherwise each store waits for memory.
AHEAD = 2048


class Lanes:
    """A vector of numbers, or one number. A Python number or one number beside a vector is repeated."""

    def __init__(self, builder: Any, value: Any, dtype: Any) -> None:
        self.builder, self.value, self.dtype = builder, value, np.dtype(dtype)
        self.count: int | None = getattr(value.type, "count", None)

    def __add__(self, other: Any) -> "Lanes":
        return self._apply("fadd" if self.dtype.kind == "f" else "add", other)

    def __sub__(self, other: Any) -> "Lanes":
        return self._apply("fsub" if self.dtype.kind == "f" else "sub", other)

    def __mul__(self, other: Any) -> "Lanes":
        return self._apply("fmul" if self.dtype.kind == "f" else "mul", other)

    def __and__(self, other: Any) -> "Lanes":
        return self._apply("and_", other)

    def __or__(self, other: Any) -> "Lanes":
        return self._apply("or_", other)

    def __lshift__(self, other: Any) -> "Lanes":
        return self._apply("shl", other)

    def __rshift__(self, other: Any) -> "Lanes":
        return self._apply("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __getitem__(self, lanes: Iterable[int]) -> "Lanes":
        return shuffle(self, self, lanes)

    def plus_product(self, left: "Lanes", right: "Lanes") -> "Lanes":
        """`self + left * right` on floats, in one instruction where the CPU has it."""
        return self._call("fmuladd", self._like(left), self._like(right), self.value)

    def dot_pairs(self, first: int, second: int) -> "Lanes":
        """`first` times each even int16 lane plus `second` times the next, as half as many int32 lanes."""
        assert self.count
        factors = self._new(self.value.type([first, second] * (self.count // 2)))
        if (
            self.count == 16 and "avx2" in cpu_features()
        ):  # LLVM finds this instruction only some of the time.
            kind = _type("int32", 8)
            return self._new(
                _call(self.builder, "x86.avx2.pmadd.wd", kind, [self.value, factors.value]), "int32"
            )
        products = self.astype("int32") * factors.astype("int32")
        return products[range(0, self.count, 2)] + products[range(1, self.count, 2)]

    def clip(self, low: int, high: int) -> "Lanes":
        """Signed integers, held between `low` and `high`."""
        return self._call("smax", self.value, self._like(low)).minimum(high)

    def minimum(self, other: Any) -> "Lanes":
        """The lesser of two signed integers."""
        return self._call("smin", self.value, self._like(other))

    def byteswap(self) -> "Lanes":
        return self._call("bswap", self.value)

    def find(self, number: int) -> "Lanes":
        """The first lane that equals `number`, or the number of lanes."""
        from llvmlite import ir

        equal = self.builder.icmp_unsigned("==", self.value, self._like(number))
        bits = self.builder.bitcast(equal, ir.IntType(self.count))
        return self._new(self.builder.cttz(bits, ir.IntType(1)(0)), f"uint{self.count}")

    def astype(self, dtype: Any) -> "Lanes":
        """Convert as C does: integers wrap, and floats are cut towards zero."""
        source, target = self.dtype, np.dtype(dtype)
        if source == target:
            return self
        if source.kind == target.kind == "f":
            how = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        elif "f" in (source.kind, target.kind):
            how = {"i": "sitofp", "u": "uitofp", "f": "fptosi"}[source.kind]
        elif target.itemsize > source.itemsize:
            how = "sext" if source.kind == "i" else "zext"
        else:
            how = "trunc"
        return self._new(getattr(self.builder, how)(self.value, _type(target, self.count)), target)

    def view(self, dtype: Any) -> "Lanes":
        """The same bytes as lanes of another size."""
        count = (self.count or 1) * self.dtype.itemsize // np.dtype(dtype).itemsize
        return self._new(self.builder.bitcast(self.value, _type(dtype, count)), dtype)

    def full(self, number: float, dtype: Any, count: int) -> "Lanes":
        """A constant vector."""
        return self._new(_type(dtype, count)([number] * count), dtype)

    def call(self, name: str, *args: Any) -> "Lanes":
        """The LLVM intrinsic of that name, whose result is like this vector."""
        return self._new(_call(self.builder, name, self.value.type, args))

    def _new(self, value: Any, dtype: Any = None) -> "Lanes":
        return Lanes(self.builder, value, self.dtype if dtype is None else dtype)

    def _like(self, other: Any) -> Any:
        if not isinstance(other, Lanes):
            return self.value.type([other] * self.count if self.count else other)
        return (
            other.view(other.dtype)[[0] * self.count].value if self.count and not other.count else other.value
        )

    def _apply(self, instruction: str, other: Any) -> "Lanes":
        return self._new(getattr(self.builder, instruction)(self.value, self._like(other)))

    def _call(self, name: str, *args: Any) -> "Lanes":
        return self.call(f"{name}.{_suffix(self.dtype, self.count)}", *args)


def load(address: Lanes, dtype: Any, count: int | None = None) -> Lanes:
    """`count` numbers, or one, from an address that need not be aligned."""
    kind = _type(dtype, count)
    pointer = address.builder.inttoptr(address.value, kind.as_pointer())
    return address._new(address.builder.load(pointer, align=1, typ=kind), dtype)


def store(address: Lanes, lanes: Lanes) -> None:
    pointer = address.builder.inttoptr(address.value, lanes.value.type.as_pointer())
    address.builder.store(lanes.value, pointer, align=1)


def store_ahead(address: Lanes, lanes: Lanes) -> None:
    """Store, in a loop that goes on to write what follows."""
    store(address, lanes)
    for line in range(0, (lanes.count or 1) * lanes.dtype.itemsize, 64):
        fetch(address + (AHEAD + line))


def stream(address: Lanes, lanes: Lanes) -> None:
    """Store past the CPU's caches, at an address as aligned as the size is. `fence` must follow."""
    from llvmlite import ir

    builder = address.builder
    pointer = builder.inttoptr(address.value, lanes.value.type.as_pointer())
    size = (lanes.count or 1) * np.dtype(lanes.dtype).itemsize
    step = builder.store(lanes.value, pointer, align=size & -size)
    step.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


def fetch(address: Lanes) -> None:
    """Start loading the cache line at `address`. It never faults, whatever the address."""
    from llvmlite import ir

    pointer = address.builder.inttoptr(address.value, ir.IntType(8).as_pointer())
    read, keep_close, data = map(ir.IntType(32), (0, 3, 1))
    _call(address.builder, "prefetch.p0", ir.VoidType(), [pointer, read, keep_close, data])


def shuffle(first: Lanes, second: Lanes, lanes: Iterable[int]) -> Lanes:
    """The chosen `lanes` of two vectors of one size, numbered through both."""
    chosen = [int(lane) for lane in lanes]
    mask = _type("int32", len(chosen))(chosen)
    return first._new(first.builder.shuffle_vector(first.value, second.value, mask))


def join(vectors: Sequence[Lanes]) -> Lanes:
    """Vectors of one size, end to end. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = join(vectors[: len(vectors) // 2]), join(vectors[len(vectors) // 2 :])
    return shuffle(first, second, range(2 * (first.count or 1)))


def interleave(vectors: Sequence[Lanes]) -> Lanes:
    """Lane 0 of each of up to four vectors, then lane 1 of each, and so on."""
    count = vectors[0].count or 1
    whole = join([*vectors, vectors[0]] if len(vectors) == 3 else vectors)
    return whole[(which * count + lane for lane in range(count) for which in range(len(vectors)))]


def accumulate(times: Lanes, start: Lanes, step: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """`total = step(total, index)` for each index below `times`, which is at least 1."""
    from llvmlite import ir

    builder = times.builder
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index, total = times._new(builder.phi(times.value.type)), start._new(builder.phi(start.value.type))
    result, following = step(total, index), index + 1
    for variable, first, then in ((index, times._like(0), following), (total, start.value, result)):
        variable.value.add_incoming(first, before)
        variable.value.add_incoming(then.value, builder.block)
    branch = builder.cbranch(builder.icmp_signed("<", following.value, times.value), body, after)
    # Unrolling only slows loops of a few turns. LLVM wants a loop's options to start with themselves.
    module = builder.module
    options = ir.MDValue(module, [], str(len(module.metadata)))
    options.operands = (options, module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", options)
    builder.position_at_end(after)
    return result


def routine(emit: Callable[..., Lanes | None], *fixed: Any) -> Kernel:
    """Make `emit` callable from kernels. After any `fixed` arguments it takes integers, and may give one."""

    @functools.wraps(emit)
    def definition(typing: Any, *kinds: Any) -> Any:
        from numba import types

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            result = emit(*fixed, *(Lanes(builder, arg, "int64") for arg in args))
            return context.get_constant(types.int64, 0) if result is None else result.astype("int64").value

        return types.int64(*[types.int64] * len(kinds)), generate

    typing = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([typing, *list(inspect.signature(emit).parameters.values())[len(fixed) :]])
    definition.__signature__ = signature  # type: ignore[attr-defined]
    return intrinsic(definition)


@routine
def fence(anything: Lanes) -> None:
    """Wait until other threads can see what `stream` has stored."""
    anything.builder.fence("seq_cst")


# One integer at any address, for every kernel that walks raw memory. A write keeps the low bits.


@routine
def read_byte(address: Lanes) -> Lanes:
    return load(address, "uint8")


@routine
def read_int32(address: Lanes) -> Lanes:
    return load(address, "int32")


@routine
def read_uint32(address: Lanes) -> Lanes:
    return load(address, "uint32")


@routine
def read_int64(address: Lanes) -> Lanes:
    return load(address, "int64")


@routine
def write_byte(address: Lanes, value: Lanes) -> None:
    store(address, value.astype("uint8"))


@routine
def write_int16(address: Lanes, value: Lanes) -> None:
    store(address, value.astype("int16"))


@routine
def write_int32(address: Lanes, value: Lanes) -> None:
    store(address, value.astype("int32"))


@routine
def write_int64(address: Lanes, value: Lanes) -> None:
    store(address, value)


def _type(dtype: Any, count: int | None) -> Any:
    from llvmlite import ir

    bits = 8 * np.dtype(dtype).itemsize
    lane = {32: ir.FloatType, 64: ir.DoubleType}[bits]() if np.dtype(dtype).kind == "f" else ir.IntType(bits)
    return ir.VectorType(lane, count) if count else lane


def _suffix(dtype: Any, count: int | None) -> str:
    lane = f"{'f' if np.dtype(dtype).kind == 'f' else 'i'}{8 * np.dtype(dtype).itemsize}"
    return f"v{count}{lane}" if count else lane


def _call(builder: Any, name: str, result: Any, args: Sequence[Any]) -> Any:
    from llvmlite import ir
    from numba.core import cgutils

    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)
