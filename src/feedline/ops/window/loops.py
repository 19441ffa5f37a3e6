"""The innermost loops of a window's copy: a rectangle of pixels, with one loop for each common layout."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from feedline.core.simd import Lanes, accumulate, join, load, routine, shuffle, store

WIDTHS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Block:
    """Lines of pixels of channels. Distances are in bytes; an int in place of `Lanes` is compiled in."""

    target: Any
    target_line: Any  # From one line to the next.
    target_pixel: Any
    source: Any
    source_line: Any
    source_pixel: Any
    source_channel: Any
    lines: Any  # At least 1, as is `pixels`.
    pixels: Any
    channels: Any
    width: Any  # Of one value in the target.
    table: Any  # With a table, the source is bytes, and each picks an entry. 0 for none.
    table_channel: Any


@routine
def copy_block(
    target: Lanes, target_line: Lanes, target_pixel: Lanes, source: Lanes, source_line: Lanes,
    source_pixel: Lanes, source_channel: Lanes, lines: Lanes, pixels: Lanes, channels: Lanes, width: Lanes,
    table: Lanes, table_channel: Lanes,
) -> None:  # fmt: skip
    """Copy a `Block`, with the first loop whose layout it has."""
    block = Block(**locals())
    builder, done = target.builder, target.builder.append_basic_block()
    for loop, group, looks_up, layout in _loops():
        tests = [("!=" if looks_up else "==", table, 0), (">=", pixels, group)]
        tests += [("==", getattr(block, name), number) for name, number in layout.items()]
        passed = [builder.icmp_signed(how, x.value, x.value.type(number)) for how, x, number in tests]
        with builder.if_then(functools.reduce(builder.and_, passed)):
            loop(replace(block, **layout, table=table if looks_up else None), group)
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)


def _loops() -> list[tuple[Callable[[Block, int], None], int, bool, dict[str, int]]]:
    """Each loop, the pixels it takes at a time, whether it uses a table, and the layout it is for."""

    def pixel(width: int, channels: int, **more: int) -> dict[str, int]:
        return {"width": width, "channels": channels, "target_pixel": width * channels, **more}

    return [
        *((_by_value, 8, True, pixel(4, 3, source_pixel=step)) for step in (1, -1, 3, -3)),
        *((_by_value, 16, True, pixel(4, 1, source_pixel=step)) for step in (1, -1, 3, -3)),
        *((_by_value, 8, True, pixel(width, 1)) for width in (1, 2)),
        *((_repeating, 32 // width, False, pixel(width, 1, source_pixel=0)) for width in (1, 2, 4, 8)),
        *((_shuffling, 16, False, pixel(1, 1, source_pixel=step)) for step in (-1, 3, -3)),
        *((_shuffling, 16, False, pixel(1, 3, source_pixel=step)) for step in (1, -1)),
        (_shuffling, 16, False, pixel(1, 3, source_pixel=-3, source_channel=1)),
        *((_by_value, 1, looks_up, pixel(4, 3)) for looks_up in (True, False)),
        (_by_value, 1, False, pixel(1, 3)),
        *((_by_channel, 1, looks_up, {"width": width}) for looks_up in (True, False) for width in WIDTHS),
    ]


def _by_value(block: Block, group: int) -> None:
    def copy(target: Lanes, source: Lanes) -> None:
        for pixel in range(group):
            for channel in range(block.channels):
                at = source + block.source_pixel * pixel + block.source_channel * channel
                if block.table is not None:
                    entry = load(at, "uint8").astype("int64") * block.width
                    at = block.table + block.table_channel * channel + entry
                store(target + block.target_pixel * pixel + channel * block.width, _value(at, block.width))

    _sweep(block, group, copy)


def _by_channel(block: Block, group: int) -> None:
    def copy(channel: Lanes) -> None:
        table = block.table and block.table + channel * block.table_channel
        target, source = block.target + channel * block.width, block.source + channel * block.source_channel
        _by_value(replace(block, target=target, source=source, table=table, channels=1), group)

    _repeat(block.channels, copy)


def _repeating(block: Block, group: int) -> None:
    lanes = [byte for _ in range(group) for byte in range(block.width)]
    _sweep(block, group, lambda target, source: store(target, load(source, "uint8", block.width)[lanes]))


def _shuffling(block: Block, group: int) -> None:
    """Bytes, loaded as vectors and put in order with one shuffle. No byte outside the block is read."""
    step, channels = block.source_pixel, range(block.channels)
    lowest = min(0, step * (group - 1))
    places = [step * pixel - lowest for pixel in range(group)]

    def copy(target: Lanes, source: Lanes) -> None:
        if abs(step) == 1 and block.channels > 1:  # A plane for each channel.
            planes = [load(source + lowest + block.source_channel * c, "uint8", group) for c in channels]
            lanes = [c * group + place for place in places for c in channels]
            store(target, shuffle(join(planes[:2]), join(planes[2:] * 2), lanes))
        else:
            lanes = [place + c for place in places for c in channels]
            store(target, load(source + lowest, "uint8", max(lanes) + 1)[lanes])

    _sweep(block, group, copy)


def _sweep(block: Block, group: int, copy: Callable[[Lanes, Lanes], None]) -> None:
    """`copy(target, source)` for each group of pixels. A line's last group overlaps the one before it."""
    last = block.pixels - group

    def copy_line(line: Lanes) -> None:
        target, source = block.target + line * block.target_line, block.source + line * block.source_line

        def copy_group(index: Lanes) -> None:
            pixel = index if group == 1 else (index * group).clip(0, last)
            copy(target + pixel * block.target_pixel, source + pixel * block.source_pixel)

        _repeat((block.pixels + (group - 1)) >> (group.bit_length() - 1), copy_group)

    _repeat(block.lines, copy_line)


def _repeat(times: Lanes, body: Callable[[Lanes], None]) -> None:
    accumulate(times, times, lambda total, index: body(index) or total)


def _value(address: Lanes, width: int) -> Lanes:
    return load(address, f"int{8 * width}") if width <= 8 else load(address, "int64", width // 8)
