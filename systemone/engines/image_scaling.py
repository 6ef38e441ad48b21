"""How far a model shrinks images.

A large one is shrunk as soon as it is decoded, so that a request holds only one at full size.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from systemone.config.catalog import Entry
from systemone.config.settings import BackendSettings
from systemone.inputs.images import Resolution

# Smaller images take too little memory to matter.
LARGE_PIXELS = 2048 * 2048
# These processors begin with one `resize` and never look at the original again. Running that step
# early gives the model exactly the same pixels.
RESIZE_FIRST = {
    "Idefics3ImageProcessor",
    "Qwen2VLImageProcessor",
    "SmolVLMImageProcessor",
}
# The limit for every other processor.
MAX_PIXELS = 4096 * 2048
ROWS_PER_STRIP = 256


def exact_scaling(
    entry: Entry, backend: BackendSettings, processor: Any
) -> Callable[[Image.Image], Image.Image] | None:
    """A function that shrinks an image without changing the model's input, if there is one."""
    own_options = "mm_processor_kwargs" in entry.engine_args | backend.engine_args
    if type(processor.image_processor).__name__ not in RESIZE_FIRST or own_options:
        return None
    return partial(resize_as_processor, processor.image_processor, entry.image_options)


def resolution_of(entry: Entry, backend: BackendSettings, processor: Any) -> Resolution:
    """By its processor's options. One of an unknown kind is taken to see all that it is given."""
    own = (entry.engine_args | backend.engine_args).get("mm_processor_kwargs") or {}
    options = processor.image_processor.to_dict() | entry.image_options | own
    size = options.get("size") or {}
    if tokens := options.get("max_soft_tokens"):  # Gemma 4
        return Resolution(tokens * (options["patch_size"] * options["pooling_kernel_size"]) ** 2)
    if options.get("merge_size"):  # Qwen's edges are areas
        return Resolution(options.get("max_pixels") or size.get("longest_edge") or MAX_PIXELS)
    if options.get("max_image_size") and not options.get("do_image_splitting"):  # SmolVLM
        size = options["max_image_size"]
    is_tiled = options.get("crop_to_patches") or options.get("do_pan_and_scan")
    side = size.get("longest_edge") or (not is_tiled and size.get("height"))
    return Resolution(MAX_PIXELS, side or math.inf)


def limit_size(image: Image.Image) -> Image.Image:
    if (scale := math.sqrt(MAX_PIXELS / (image.width * image.height))) >= 1:
        return image
    size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
    return image.resize(size, Image.Resampling.LANCZOS)


def resize_as_processor(processor: Any, options: dict[str, Any], image: Image.Image) -> Image.Image:
    """Raises `ValueError` for a shape that the processor does not take."""
    if image.width * image.height <= LARGE_PIXELS:
        return image
    import torch

    pixels = np.empty((image.height, image.width, 3), np.uint8)
    # In strips, since Pillow's conversion to an array makes two more copies.
    for top in range(0, image.height, ROWS_PER_STRIP):
        bottom = min(top + ROWS_PER_STRIP, image.height)
        pixels[top:bottom] = np.asarray(image.crop((0, top, image.width, bottom)))
    resized = _first_resize(processor, options, torch.from_numpy(pixels).permute(2, 0, 1))
    if resized is None:
        return image
    try:
        stable = _first_resize(processor, options, resized).shape == resized.shape
    except ValueError:
        stable = False
    # At extreme aspect ratios, the processor would change the size of its own result.
    return Image.fromarray(resized.permute(1, 2, 0).numpy()) if stable else image


class _ResizeDone(Exception):
    """Ends the processor's work early."""


def _first_resize(processor: Any, options: dict[str, Any], pixels: Any) -> Any:
    """The processor resolves its own options. None if they turn resizing off."""
    if not options.get("do_resize", processor.do_resize):
        return None
    results = []

    def resize_and_stop(*arguments: Any, **keywords: Any) -> None:
        results.append(processor.resize(*arguments, **keywords))
        raise _ResizeDone

    partial_processor = copy.copy(processor)
    partial_processor.resize = resize_and_stop
    try:
        partial_processor(images=[pixels], input_data_format="channels_first", **options)
    except _ResizeDone:
        return results.pop()[0]
    return None
