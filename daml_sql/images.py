"""Encoded images, such as PNG and JPEG."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from daml_sql.errors import DamlError
from daml_sql.lookup import import_extra

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow also knows formats that it hands to other programs to draw.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM")


def decode_image(content: bytes, column: str) -> Image:
    """Upright, and in RGB."""
    pillow = import_extra("PIL.Image", "torch", "reading images")
    from PIL.ImageOps import exif_transpose

    try:
        image = exif_transpose(pillow.open(io.BytesIO(content), formats=FORMATS))
        assert image is not None
        # Converting 16-bit grey directly would clip it to white.
        return (image.point(lambda value: value / 257) if image.mode == "I;16" else image).convert("RGB")
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise DamlError(
            f"column {column!r} holds a value that is not a whole {', '.join(FORMATS)} image: "
            f"{len(content):,} bytes that start {content[:8]!r}"
        ) from error
