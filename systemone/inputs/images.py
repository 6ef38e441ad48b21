"""Turns a request's image files into the upright pictures that a model is shown.

A file gives several pictures if it has several pages, or is too long to be read in one piece.
"""

import base64
import io
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from msgspec import Struct
from PIL import Image, ImageOps, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile as ImageFileBase
from PIL.ImageFile import ImageFile as ImageFileType
from PIL.TiffImagePlugin import TiffImageFile

from systemone.config.settings import MultimodalSettings
from systemone.inputs.fetch import fetch
from systemone.inputs.pixels import to_eight_bits, to_rgb
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.limits import Limits
from systemone.protocol.schema import InlineImage

# Pillow's JPEG reader also opens MPO, which phones write. HEIF is the format of `.heic` files.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
WHITE_SPACE = b" \t\r\n"
QUARTER_TURNS = (5, 6, 7, 8)
# JPEG's own limit. Pillow spends time and memory on each row, however short.
MAX_SIDE = 65_535
# Of a TIFF file, with its thumbnails and masks.
MAX_FRAMES = 500
# The longest shapes, as height by width and as width by height, that a photograph commonly has.
MAX_TALL, MAX_WIDE = 3, 5
# Ordinary text stays legible at this share of its size, or with this many pixels across.
LEGIBLE_SCALE, LEGIBLE_PIXELS = 1 / 3, 384
# The share of a tile that the next one repeats, so that a line of text is whole in one of them.
TILE_OVERLAP = 0.05


def _open_first_heif(file: IO[bytes], name: str | bytes) -> ImageFileBase:
    """Loads the decoder only once a file needs it. It then takes this function's place."""
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return Image.OPEN["HEIF"][0](file, name)


Image.register_open("HEIF", _open_first_heif, lambda start: start[4:8] == b"ftyp")
# Also Pillow's limit on a colour profile, and a printer's has several megabytes.
PngImagePlugin.MAX_TEXT_CHUNK = 16 << 20
# Pillow reads deep grey TIFF only in some byte orders, and only where 0 is black.
for _order, _mode in (TiffImagePlugin.II, "I;16"), (TiffImagePlugin.MM, "I;16B"):
    for _zero in 0, 1:
        TiffImagePlugin.OPEN_INFO.setdefault((_order, _zero, (1,), 1, (16,), ()), (_mode, _mode))
        TiffImagePlugin.OPEN_INFO.setdefault((_order, _zero, (1,), 1, (12,), ()), ("I;16", "I;12"))


class Resolution(Struct, frozen=True):
    """The most of one image that a model sees: pixels in all, and pixels along a side."""

    pixels: float = math.inf
    side: float = math.inf

    def longest(self, short: int, scale: float) -> float:
        """The greatest length at which an image this many pixels across is still legible."""
        scale = min(scale, LEGIBLE_PIXELS / short)
        return min(self.pixels / scale**2 / short, self.side / scale)


class ImageFile(Struct):
    """One picture in a file whose header has passed the limits. It is not decoded yet."""

    place: str
    data: bytes
    # Of the whole page, with square pixels.
    pixels: int
    # The page of a TIFF file.
    frame: int = 0
    # Where a tile begins and ends, as shares of the longer side.
    tile: tuple[float, float] = (0, 1)


async def collect(
    sources: Sequence[str | InlineImage],
    limits: Limits,
    settings: MultimodalSettings,
    resolution: Resolution,
    in_thread: Callable[[Callable[[], list[ImageFile]], int], Awaitable[list[ImageFile]]],
) -> list[ImageFile]:
    """`in_thread` runs a function off the event loop; it is also told the bytes to handle."""
    files: list[ImageFile] = []
    for index, source in enumerate(sources):
        place = f"images[{index}]"
        given: str | bytes
        given = text = source if isinstance(source, str) else source.base64
        if text[:16].lstrip().lower().startswith(("http://", "https://")):
            given = await fetch(text.strip(), place, limits.image_bytes, settings)
        # Questions name images by their numbers, so only the last may become several.
        room = limits.images - index if index == len(sources) - 1 else 1
        inspect = partial(_inspect, given, place, limits, resolution, room)
        files += await in_thread(inspect, len(given))
    return files


def to_pixels(
    file: ImageFile, scale: Callable[[Image.Image], Image.Image] = lambda image: image
) -> Image.Image:
    """Each step replaces the image, so that at most two full-size copies exist at a time."""
    with _decoding(file.place):
        image: Image.Image = Image.open(io.BytesIO(file.data), formats=FORMATS)
        white_is_zero, stretched = False, None
        if isinstance(image, TiffImageFile):
            image.seek(file.frame)
            white_is_zero = image.tag_v2.get(Tag.PhotometricInterpretation) == 0
            stretched = _upright_size(image)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    image = to_eight_bits(image, white_is_zero=white_is_zero)
    image = to_rgb(image)
    if stretched and stretched != image.size:
        image = image.resize(stretched, Image.Resampling.NEAREST)
    if file.tile != (0, 1):
        (width, height), (start, end) = (
            image.size,
            (round(it * max(image.size)) for it in file.tile),
        )
        image = image.crop((0, start, width, end) if height > width else (start, 0, end, height))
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


def _inspect(
    given: str | bytes, place: str, limits: Limits, resolution: Resolution, room: int
) -> list[ImageFile]:
    """`room` is the number of pictures that the file may become."""
    data = _decode_base64(given, place) if isinstance(given, str) else given
    if len(data) > limits.image_bytes:
        problem = f"is {len(data):,} bytes; shrink it to at most {limits.image_bytes:,}"
        raise invalid(place, problem, limit=limits.image_bytes)
    too_many = f"has too many pixels; shrink it to at most {limits.image_pixels:,}"
    with _decoding(place):
        try:
            with Image.open(io.BytesIO(data), formats=FORMATS) as image:
                pages = dict(_pages(image))
        except Image.DecompressionBombError as error:
            raise invalid(place, too_many, limit=limits.image_pixels) from error
        except UnidentifiedImageError as error:
            raise invalid(place, f"is not an image; send one of: {', '.join(FORMATS)}") from error
    rule = f"a request has at most {limits.images} images, and only its last may become several"
    if len(pages) > room:
        problem = f"has {len(pages)} pages, each of which is an image; {rule}. Split the file"
        raise invalid(place, problem, limit=room)
    files: list[ImageFile] = []
    for index, (frame, (width, height)) in enumerate(pages.items()):
        if width * height > limits.image_pixels:
            raise invalid(place, too_many, limit=limits.image_pixels)
        if max(width, height) > MAX_SIDE:
            problem = f"is {width:,} x {height:,} pixels; a side may have at most {MAX_SIDE:,}"
            raise invalid(place, problem, limit=MAX_SIDE)
        spare = room - len(files) - (len(pages) - index - 1)
        tiles = _tiles(width, height, resolution, spare, place)
        files += [ImageFile(place, data, width * height, frame, tile) for tile in tiles]
    return files


def _pages(image: Image.Image) -> Iterator[tuple[int, tuple[int, int]]]:
    """Each page's frame and size. Other formats' frames are an animation, or other views."""
    yield 0, _upright_size(image)
    if isinstance(image, TiffImageFile):
        with suppress(EOFError):
            for frame in range(1, MAX_FRAMES):
                image.seek(frame)
                is_thumbnail_or_mask = image.tag_v2.get(Tag.NewSubfileType, 0) & 0b101
                if not is_thumbnail_or_mask and image.tag_v2.get(Tag.SubfileType) != 2:
                    yield frame, _upright_size(image)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    """With square pixels. A fax has 204 dots an inch across, and may have 98 down."""
    if not isinstance(image, TiffImageFile):
        # Not the image's own `getexif`, which decodes a PNG file.
        is_turned = Image.Image.getexif(image).get(Tag.Orientation) in QUARTER_TURNS
        return (image.height, image.width) if is_turned else image.size
    across, down = (float(image.tag_v2.get(it, 0)) for it in (Tag.XResolution, Tag.YResolution))
    if image.tag_v2.get(Tag.Orientation) in QUARTER_TURNS:  # Pillow has turned its size already
        across, down = down, across
    if not (across > 0 and down > 0 and 1.1 < max(across / down, down / across) < 5):
        return image.size
    finer = max(across, down)
    return round(image.width * finer / across), round(image.height * finer / down)


def _tiles(
    width: int, height: int, resolution: Resolution, most: int, place: str
) -> list[tuple[float, float]]:
    """Cuts up a long screenshot, which the model would shrink until nothing can be read."""
    short, long = sorted((width, height))
    usual = short * (MAX_TALL if height > width else MAX_WIDE)
    if long <= (whole := max(usual, resolution.longest(short, LEGIBLE_SCALE))):
        return [(0, 1)]
    # Where it must be cut anyway, the text need not be at the edge of legibility.
    tile, step = resolution.longest(short, 1.5 * LEGIBLE_SCALE), 1 - TILE_OVERLAP
    if (count := math.ceil((long / tile - TILE_OVERLAP) / step)) > most:
        limit = int(max(whole, tile * (most * step + TILE_OVERLAP)))
        largest = f"{short:,} x {limit:,}" if height > width else f"{limit:,} x {short:,}"
        problem = f"is {width:,} x {height:,} pixels, too long for this model to read"
        raise invalid(place, f"{problem}; cut it into parts of at most {largest}", limit=limit)
    share = 1 / (count * step + TILE_OVERLAP)
    return [(index * step * share, (index * step + 1) * share) for index in range(count)]
