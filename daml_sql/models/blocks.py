"""Finds the sequence or image among a model's features."""

from dataclasses import dataclass
from math import isqrt, prod
from typing import Any

from daml_sql.errors import DamlError
from daml_sql.reading import IMAGE_CHANNELS, IMAGE_SIZE
from daml_sql.rows import Block


def find_block(layout: tuple[Block, ...], column: object, needs: str) -> Block:
    """The list or image column that `params` names, or else the only one."""
    blocks = [block for block in layout if block.kind in ("list", "image")]
    if not blocks:
        raise DamlError(f"{needs}, and the features hold none that varies; gather columns as in [a, b, c] AS values")
    named = [block for block in blocks if column is None or block.name.lower() == str(column).lower()]
    if len(named) != 1:
        names = ", ".join(repr(block.name) for block in blocks)
        raise DamlError(f"{needs}; name one of {names}, as in params := {{'column': {blocks[0].name!r}}}")
    return named[0]


@dataclass(frozen=True)
class Picture:
    """How a block's numbers lie in an image."""

    block: Block
    shape: tuple[int, ...]

    @classmethod
    def find(cls, layout: tuple[Block, ...], column: object = None, shape: Any = None) -> "Picture":
        block = find_block(layout, column, "cnn needs one image column: a list of pixels or a BLOB")
        width = block.stop - block.start
        if shape is None and len(block.shape) > 1:
            shape = list(block.shape)
        elif shape is None:
            squares = ([isqrt(width // channels)] * 2 + [channels] for channels in (1, 3))
            shape = next((square for square in squares if prod(square) == width), [width])
        if isinstance(shape, list) and all(type(side) is int and side > 0 for side in shape) and prod(shape) == width:
            picture = cls(block, (*shape, 1) if len(shape) == 2 else tuple(shape))
            if len(picture.shape) == 3 and (picture.channels_first or picture.shape[2] in IMAGE_CHANNELS):
                return picture
        raise DamlError(
            f"column {block.name!r} has {width} values a row, which is no image of shape {shape}. In params, give "
            "shape as [height, width], [height, width, channels] or [channels, height, width], with 1, 3 or 4 channels"
        )

    @property
    def channels_first(self) -> bool:
        return self.shape[2] not in IMAGE_CHANNELS and self.shape[0] in IMAGE_CHANNELS

    @property
    def size(self) -> tuple[int, ...]:
        """Channels, height and width."""
        return self.shape if self.channels_first else (self.shape[2], *self.shape[:2])

    def arrange(self, pixels: Any) -> Any:
        """From an array or tensor of flat rows to (rows, channels, height, width)."""
        images = pixels.reshape(-1, *self.shape)
        return images if self.channels_first else images.swapaxes(1, 3).swapaxes(2, 3)


def image_size(params: Any) -> int:
    size = params.get("image_size", IMAGE_SIZE)
    if type(size) is not int or not 4 <= size <= 256:
        raise DamlError(f"params: image_size must be a whole number from 4 to 256, not {size!r}")
    return size
