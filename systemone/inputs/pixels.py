"""Converts a decoded image of any depth and transparency to 8-bit RGB, as a person sees it."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Conversions go a strip at a time, which bounds their temporary copies.
PIXELS_PER_STRIP = 1 << 20
# A shape vanishes on white if none of its channels is below this.
NEARLY_WHITE = 224
# Less of what is drawn than this may vanish, such as a sparkle beside a logo.
MAX_VANISHING = 0.02
MAX_12_BITS = 4095


def to_rgb(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    result, colour = Image.new("RGB", image.size), _background(image)
    for box in _strips(image):
        strip = image.crop(box)
        background = Image.new("RGBA", strip.size, colour)
        result.paste(Image.alpha_composite(background, strip).convert("RGB"), box)
    return result


def to_eight_bits(image: Image.Image, *, white_is_zero: bool) -> Image.Image:
    """Pillow's own conversion clips deep grey images, and ignores which end is white."""
    if not image.mode.startswith(("I", "F")):
        return image

    def samples(box: tuple[int, int, int, int]) -> NDArray[np.float32]:
        return np.nan_to_num(np.asarray(image.crop(box), dtype=np.float32))

    extremes = [(float(it.min()), float(it.max())) for it in map(samples, _strips(image))]
    lowest, highest = min(it[0] for it in extremes), max(it[1] for it in extremes)
    full = max(1.0, highest)
    if image.mode.startswith("I;16"):
        # Cameras and scanners store 12 bits in 16, often without saying so. It would all be black.
        full = MAX_12_BITS if lowest < highest <= MAX_12_BITS else 65_535.0
    result = Image.new("L", image.size)
    for box in _strips(image):
        strip = full - samples(box) if white_is_zero else samples(box)
        if "transparency" in image.info:
            strip[strip == image.info["transparency"]] = full
        scaled = (strip.clip(0, full) * (255 / full)).round().astype(np.uint8)
        result.paste(Image.fromarray(scaled), box)
    return result


def _background(image: Image.Image) -> str:
    """White, unless separate shapes, such as white letters, would vanish on it."""
    if image.getchannel("A").getextrema() == (255, 255):
        return "white"
    factor = math.ceil(math.sqrt(image.width * image.height / PIXELS_PER_STRIP))
    size = math.ceil(image.width / factor), math.ceil(image.height / factor)
    red, green, blue, alpha = np.asarray(image.resize(size, Image.Resampling.NEAREST)).T
    is_drawn = alpha > 16
    darkest = np.minimum(np.minimum(red, green), blue)
    shows = is_drawn & (darkest < NEARLY_WHITE)
    if np.array_equal(shows, is_drawn):
        return "white"
    from scipy import ndimage

    shapes, _ = ndimage.label(is_drawn, np.ones((3, 3)))
    areas = np.bincount(shapes[is_drawn])
    vanishing = areas[np.bincount(shapes[shows], minlength=len(areas)) == 0].sum()
    if vanishing <= MAX_VANISHING * areas.sum():
        return "white"
    return "gray" if shows.any() else "black"


def _strips(image: Image.Image) -> Iterator[tuple[int, int, int, int]]:
    rows = max(1, PIXELS_PER_STRIP // image.width)
    for top in range(0, image.height, rows):
        yield 0, top, image.width, min(top + rows, image.height)
