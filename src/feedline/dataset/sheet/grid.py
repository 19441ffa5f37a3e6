"""Laying the tiles and captions of a contact sheet out."""

import math
from typing import Any

import numpy as np

_GAP, _LINE = 8, 15  # In pixels.


def laid_out(cells: list[list[Any]], captions: list[list[str]], side: int) -> Any:
    """A grid with a cell for each element. A cell holds tiles, or the reason why one is missing."""
    from PIL import Image, ImageDraw, ImageFont

    views = len(cells[0])
    width, height = views * side + _GAP, side + _LINE * max(map(len, captions)) + _GAP
    across = min(len(cells), max(math.ceil(math.sqrt(len(cells) / views)), 4 // views))
    sheet = Image.new("RGB", (across * width + _GAP, -(-len(cells) // across) * height + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for index, (cell, caption) in enumerate(zip(cells, captions, strict=True)):
        x, y = _GAP + index % across * width, _GAP + index // across * height
        pen.rectangle((x, y, x + views * side - 1, y + side - 1), "#eeeeee")
        for view, tile in enumerate(cell):
            if isinstance(tile, str):
                pen.text((x + view * side + _GAP, y + side // 2), tile, "#b00020", font)
            else:
                sheet.paste(tile, (x + view * side + (side - tile.width) // 2, y + (side - tile.height) // 2))
        for number, line in enumerate(caption):
            line = line[:200]
            while font.getlength(line) > views * side:
                line = f"{line[:-4]}..."
            pen.text((x, y + side + 1 + number * _LINE), line, "#666666" if number else "black", font)
    return sheet


def tile_of(pixels: np.ndarray, side: int) -> Any:
    """The image fitted to a tile. A small one is enlarged into visible pixels."""
    from PIL import Image

    image = Image.fromarray(pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., 0])
    scale = side / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return image.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS)
