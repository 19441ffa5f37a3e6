"""The error for a leaf whose shape differs between elements: where that comes from, and the ways out."""

from feedline.core.dim import Dim, symbols
from feedline.core.errors import ShapeError
from feedline.core.spec import Spec
from feedline.core.text import listing


def cannot_batch(name: str, spec: Spec, size: int) -> ShapeError:
    unknowns = list(dict.fromkeys(symbol for length in spec.outer for symbol in symbols(length)))
    if short := next((symbol for symbol in unknowns if symbol.short_of), None):
        return ShapeError(
            f"cannot batch {name!r}: {spec} is a batch already, and the last one can be short.",
            f"It is batched here:\n  {short.origin}\n"
            f"Batch only once or, for batches of batches, write ds.batch({short.short_of}, "
            "drop_remainder=True) there.",
        )
    lines = []
    for origin in dict.fromkeys(symbol.origin for symbol in unknowns):
        here = [symbol for symbol in unknowns if symbol.origin == origin]
        names = list(dict.fromkeys(symbol.name for symbol in here if symbol.name != "?"))
        subject = f"{listing(names)} {'are' if len(names) > 1 else 'is'}" if names else "Its size is"
        source = "read from each record" if any(symbol.feature for symbol in here) else "left open"
        lines += [f"{subject} {source} here:", f"  {origin}"]
    lines += _ways_out(name, spec, size)
    return ShapeError(
        f"cannot batch {name!r}: its shape {spec} can differ between records.", "\n".join(lines)
    )


def _ways_out(name: str, spec: Spec, size: int) -> list[str]:
    x = name.rpartition("/")[2]
    x = x if x.isidentifier() and name != "element" else "x"
    small = [isinstance(length, int) and length <= 4 for length in spec.shape]
    is_image = spec.rank == 3 and not spec.is_bytes and not small[0] and not spec.is_nested
    is_image = is_image and (small[2] or isinstance(spec.shape[2], Dim))
    guesses = (224, 224, 3) if is_image else (100,) * spec.rank
    shape = tuple(b if isinstance(a, Dim) else a for a, b in zip(spec.shape, guesses, strict=True))
    fixes = [f"fl.pad_to({x}, {shape})"]
    if is_image and any(isinstance(length, Dim) for length in spec.shape[:2]):
        fixes = [f"fl.image.resize({x}, 224, 224)  or  fl.image.crop_or_pad({x}, 224, 224)"]
        if not small[2]:
            fixes += [f"after fixing the channels: {x} = fl.ensure_shape({x}, (None, None, 3))"]
    return [
        f"Give it one size:       {fixes[0]}",
        *(f"                        {more}" for more in fixes[1:]),
        f"If it has one already:  fl.ensure_shape({x}, {shape})",
        f"Or keep the sizes:      ds.padded_batch({size})  or  ds.ragged_batch({size})",
    ]
