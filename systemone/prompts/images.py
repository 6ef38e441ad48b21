"""Decodes image files to 8-bit RGB, rotated by their EXIF tag and on a white background."""

import base64
import io
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from PIL import Image, ImageOps, UnidentifiedImageError

from systemone.config.settings import MultimodalSettings
from systemone.prompts.fetch import fetch
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.limits import Limits
from systemone.protocol.schema import InlineImage

# Pillow's JPEG reader also opens MPO, which phones write.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
WHITE_SPACE = b" \t\r\n"


class ImageFile(Struct):
    """A file whose header has passed the limits. Its pixels are not decoded yet."""

    place: str
    data: bytes
    pixels: int


async def collect(
    sources: Sequence[str | InlineImage],
    limits: Limits,
    settings: MultimodalSettings,
    in_thread: Callable[[Callable[[], ImageFile], int], Awaitable[ImageFile]],
) -> list[ImageFile]:
    """`in_thread` runs a function off the event loop; it is also told the bytes to handle."""
    files = []
    for index, source in enumerate(sources):
        place = f"images[{index}]"
        text = source if isinstance(source, str) else source.base64
        if text[:16].lstrip().lower().startswith(("http://", "https://")):
            data = await fetch(text.strip(), place, limits.image_bytes, settings)
            files.append(await in_thread(partial(_inspect, data, place, limits), len(data)))
        else:
            files.append(await in_thread(partial(_inspect_base64, text, place, limits), len(text)))
    return files


def to_pixels(file: ImageFile) -> Image.Image:
    try:
        with Image.open(io.BytesIO(file.data), formats=FORMATS) as opened:
            image = _to_eight_bits(ImageOps.exif_transpose(opened))
            if image.has_transparency_data:
                background = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(background, image.convert("RGBA"))
            image = image.convert("RGB")
    except Exception as error:  # each of Pillow's decoders has its own ways to fail
        raise _damaged(file.place, error) from error
    image.info.clear()  # so that no later step rotates it or takes its cache key from EXIF
    return image


def _decode_base64(text: str, place: str) -> bytes:
    if text[:16].lstrip().lower().startswith("data:"):
        text = text.partition(",")[2]
    try:
        # Also the URL-safe alphabet, with or without padding.
        digits = text.encode("ascii").translate(None, WHITE_SPACE).rstrip(b"=")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError as error:
        raise invalid(
            place, "is not base64; send the file's bytes as base64 or a data URL"
        ) from error


def _inspect_base64(text: str, place: str, limits: Limits) -> ImageFile:
    return _inspect(_decode_base64(text, place), place, limits)


def _inspect(data: bytes, place: str, limits: Limits) -> ImageFile:
    if len(data) > limits.image_bytes:
        problem = f"is {len(data):,} bytes; shrink it to at most {limits.image_bytes:,}"
        raise invalid(place, problem, limit=limits.image_bytes)
    too_many = f"has too many pixels; shrink it to at most {limits.image_pixels:,}"
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            pixels = image.width * image.height
    except Image.DecompressionBombError as error:
        raise invalid(place, too_many, limit=limits.image_pixels) from error
    except UnidentifiedImageError as error:
        raise invalid(place, f"is not an image; send one of: {', '.join(FORMATS)}") from error
    except Exception as error:
        raise _damaged(place, error) from error
    if pixels > limits.image_pixels:
        raise invalid(place, too_many, limit=limits.image_pixels)
    return ImageFile(place, data, pixels)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images, which leaves them white or black."""
    if not image.mode.startswith(("I", "F")):
        return image
    samples = np.nan_to_num(np.asarray(image, dtype=np.float32), copy=True)
    white = 65_535 if image.mode.startswith("I;16") else max(float(samples.max()), 1.0)
    if "transparency" in image.info:
        samples[samples == image.info["transparency"]] = white
    return Image.fromarray((samples.clip(0, white) * (255 / white)).round().astype(np.uint8))


def _damaged(place: str, error: Exception) -> SystemOneError:
    return invalid(place, f"is damaged or cut off ({error}); send the whole file")
