"""Decodes image files to 8-bit RGB, rotated by their EXIF tag and on a white background."""

import base64
import io
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile as ImageFileType

from systemone.config.settings import MultimodalSettings
from systemone.inputs.fetch import fetch
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.limits import Limits
from systemone.protocol.schema import InlineImage

# Pillow's JPEG reader also opens MPO, which phones write.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
WHITE_SPACE = b" \t\r\n"
# Conversions go a strip at a time, which bounds their temporary copies.
PIXELS_PER_STRIP = 1 << 20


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


def to_pixels(
    file: ImageFile, scale: Callable[[Image.Image], Image.Image] = lambda image: image
) -> Image.Image:
    """Each step replaces the image, so that at most two full-size copies exist at a time."""
    with _decoding(file.place):
        image: Image.Image = Image.open(io.BytesIO(file.data), formats=FORMATS)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        image = _on_white(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    try:
        scaled = scale(image)
    except ValueError as error:  # how a processor refuses a shape
        raise invalid(file.place, f"the model cannot take it: {error}") from error
    # A plain image, from which no later step can take a rotation or a cache key in EXIF.
    scaled = scaled.copy() if isinstance(scaled, ImageFileType) else scaled
    scaled.info.clear()
    return scaled


@contextmanager
def _decoding(place: str) -> Iterator[None]:
    """Only for calls in which Pillow parses the file. Its decoders raise many exception types."""
    try:
        yield
    except (MemoryError, SystemOneError):
        raise
    except Exception as error:
        if str(error).startswith("out of memory"):  # an OSError from a decoder in C
            raise
        raise invalid(place, f"is damaged or cut off ({error}); send the whole file") from error


def _strips(image: Image.Image) -> Iterator[tuple[int, int, int, int]]:
    rows = max(1, PIXELS_PER_STRIP // image.width)
    for top in range(0, image.height, rows):
        yield 0, top, image.width, min(top + rows, image.height)


def _on_white(image: Image.Image) -> Image.Image:
    result = Image.new("RGB", image.size)
    for box in _strips(image):
        strip = image.crop(box)
        white = Image.new("RGBA", strip.size, "white")
        result.paste(Image.alpha_composite(white, strip).convert("RGB"), box)
    return result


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
    with _decoding(place):
        try:
            with Image.open(io.BytesIO(data), formats=FORMATS) as image:
                pixels = image.width * image.height
        except Image.DecompressionBombError as error:
            raise invalid(place, too_many, limit=limits.image_pixels) from error
        except UnidentifiedImageError as error:
            raise invalid(place, f"is not an image; send one of: {', '.join(FORMATS)}") from error
    if pixels > limits.image_pixels:
        raise invalid(place, too_many, limit=limits.image_pixels)
    return ImageFile(place, data, pixels)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images, which leaves them white or black."""
    if not image.mode.startswith(("I", "F")):
        return image

    def samples(box: tuple[int, int, int, int]) -> NDArray[np.float32]:
        return np.nan_to_num(np.asarray(image.crop(box), dtype=np.float32))

    white = 65_535.0
    if not image.mode.startswith("I;16"):
        white = max(1.0, *(float(samples(box).max()) for box in _strips(image)))
    result = Image.new("L", image.size)
    for box in _strips(image):
        strip = samples(box)
        if "transparency" in image.info:
            strip[strip == image.info["transparency"]] = white
        scaled = (strip.clip(0, white) * (255 / white)).round().astype(np.uint8)
        result.paste(Image.fromarray(scaled), box)
    return result
