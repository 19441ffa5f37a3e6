"""The innermost loops of a window's copy: a rectangle of pixels, with one loop for each common layout."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from feedline.core.simd import (
    AHEAD,
    Lanes,
    accumulate,
    fetch,
    join,
    load,
    routine,
    shuffle,
    store,
    store_ahead,
)

WIDTHS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Block:
    """Lines of pixels of channels. Distances are in bytes; an int in place of `Lanes` is compiled in."""

    target: Any
    target_line: Any  # From one line to the next.
    source: Any
    source_line: Any
    source_pixel: Any
    source_channel: Any
    lines: Any  # At least 1, as are `pixels` and `channels`.
    pixels: Any
    channels: Any
    width: Any  # Of one value.


@routine
def copy_block(
    target: Lanes, target_line: Lanes, source: Lanes, source_line: Lanes, source_pixel: Lanes,
    source_channel: Lanes, lines: Lanes, pixels: Lanes, channels: Lanes, width: Lanes,
) -> None:  # fmt: skip
    """Copy a `Block`, with the first loop whose layout it has."""
    block = Block(**locals())
    with first_match(target) as case:
        for loop, group, layout in _LOOPS:
            with case(
                (pixels, ">=", group), *((getattr(block, name), "==", n) for name, n in layout.items())
            ):
                loop(replace(block, **layout), group)


@contextlib.contextmanager
def first_match(anything: Lanes) -> Iterator[Any]:
    """An `if`/`elif` chain in the compiled code. Each `with case((lanes, "==", 1), ...)` is a branch."""
    builder, done = anything.builder, anything.builder.append_basic_block()

    @contextlib.contextmanager
    def case(*tests: tuple[Lanes, str, int]) -> Iterator[None]:
        passed = [builder.icmp_signed(how, x.value, x.value.type(number)) for x, how, number in tests]
        with builder.if_then(functools.reduce(builder.and_, passed)):
            yield
            builder.branch(done)

    yield case
    builder.branch(done)
    builder.position_at_end(done)


def repeat(times: Lanes, body: Callable[[Lanes], Any]) -> None:
    """`body(index)` for each index below `times`, which is at least 1."""
    accumulate(times, times, lambda total, index: body(index) or total)


def load_value(address: Lanes, width: int) -> Lanes:
    return load(address, f"int{8 * width}") if width <= 8 else load(address, "int64", width // 8)


def _by_value(block: Block, group: int) -> None:
    def copy(target: Lanes, source: Lanes) -> None:
        for c in range(block.channels):
            store(target + c * block.width, load_value(source + block.source_channel * c, block.width))

    _sweep(block, group, copy)


def _by_channel(block: Block, group: int) -> None:
    def copy(channel: Lanes) -> None:
        target, source = block.target + channel * block.width, block.source + channel * block.source_channel
        one = replace(block, target=target, source=source)
        _sweep(one, group, lambda to, at: store(to, load_value(at, block.width)))

    repeat(block.channels, copy)


def _shuffling(block: Block, group: int) -> None:
    """Values loaded as vectors, and put in order with one shuffle. Nothing outside the block is read."""
    step, channels, dtype = block.source_pixel // block.width, range(block.channels), f"int{8 * block.width}"
    lowest = min(0, step * (group - 1))
    places = [step * pixel - lowest for pixel in range(group)]

    def copy(target: Lanes, source: Lanes) -> None:
        source += lowest * block.width
        if abs(step) == 1 and block.channels > 1:  # A plane for each channel.
            planes = [load(source + block.source_channel * c, dtype, group) for c in channels]
            lanes = [c * group + place for place in places for c in channels]
            store(target, shuffle(join(planes[:2]), join(planes[2:] * 2), lanes))
        else:
            lanes = [place + c for place in places for c in channels]
            is_long = group * block.width == 64
            (store_ahead if is_long else store)(target, load(source, dtype, max(lanes) + 1)[lanes])
            if is_long and step:
                fetch(source + AHEAD)

    _sweep(block, group, copy)


def _sweep(block: Block, group: int, copy: Callable[[Lanes, Lanes], None]) -> None:
    """`copy(target, source)` for each group of pixels. A line's last group overlaps the one before it."""

    def copy_line(line: Lanes) -> None:
        target, source = block.target + line * block.target_line, block.source + line * block.source_line

        def copy_group(index: Lanes) -> None:
            pixel = index if group == 1 else (index * group).minimum(block.pixels - group)
            copy(target + pixel * block.channels * block.width, source + pixel * block.source_pixel)

        repeat((block.pixels + (group - 1)) >> (group.bit_length() - 1), copy_group)

    repeat(block.lines, copy_line)


def _layout(width: int, channels: int, step: int) -> dict[str, int]:
    interleaved = {"source_channel": width} if channels > 1 and abs(step) > 1 else {}
    return {"width": width, "channels": channels, "source_pixel": step * width, **interleaved}


# Each loop, the pixels that it takes at a time, and its layout. Pixels 0 apart are a fill.
_LOOPS: list[tuple[Callable[[Block, int], None], int, dict[str, int]]] = [
    *((_shuffling, 64 // width, _layout(width, 1, 0)) for width in (1, 2, 4, 8)),
    (_shuffling, 64, _layout(1, 1, 1)),
    *((_shuffling, 16, _layout(1, 1, step)) for step in (1, -1, 3, -3)),
    *((_shuffling, 16, _layout(1, 3, step)) for step in (1, -1, -3)),
    *((_shuffling, 8, _layout(4, 1, step)) for step in (-1, 3)),
    *((_by_value, 1, {"width": width, "channels": 3}) for width in (1, 4)),
    *((_by_channel, 1, {"width": width}) for width in WIDTHS),
]
