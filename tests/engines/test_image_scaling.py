from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from systemone.config.catalog import Entry, Source
from systemone.config.settings import BackendSettings
from systemone.engines import image_scaling
from systemone.engines.image_scaling import MAX_PIXELS, RESIZE_FIRST, limit_size
from systemone.inputs.images import Resolution

pytestmark = pytest.mark.real

OPTIONS = {
    "Idefics3ImageProcessor": {
        "size": {"longest_edge": 256},
        "max_image_size": {"longest_edge": 64},
    },
    "Qwen2VLImageProcessor": {"size": {"shortest_edge": 4096, "longest_edge": 65_536}},
}
OPTIONS["SmolVLMImageProcessor"] = OPTIONS["Idefics3ImageProcessor"] | {"do_image_splitting": False}


@pytest.mark.parametrize("size", [(901, 677), (333, 1200), (4000, 41)])
@pytest.mark.parametrize("name", sorted(RESIZE_FIRST))
def test_resizing_early_gives_the_model_the_same_pixels(monkeypatch, name, size):
    import transformers

    monkeypatch.setattr(image_scaling, "LARGE_PIXELS", 100_000)
    processor, options = getattr(transformers, name)(), OPTIONS[name]
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    small = image_scaling.resize_as_processor(processor, options, image)
    assert small.width * small.height <= 65_536 or size == (4000, 41)
    early, late = (processor(images=[it], return_tensors="pt", **options) for it in (small, image))
    assert early["pixel_values"].equal(late["pixel_values"])


def test_other_processors_get_a_bounded_image_of_the_same_shape():
    limited = limit_size(Image.new("L", (6000, 2000)))
    assert 0.99 * MAX_PIXELS < limited.width * limited.height <= MAX_PIXELS
    assert limited.width / limited.height == pytest.approx(3, rel=0.01)
    assert limit_size(limited) is limited


@pytest.mark.parametrize(
    ("name", "options", "resolution"),
    [
        ("SmolVLMImageProcessor", OPTIONS["SmolVLMImageProcessor"], Resolution(MAX_PIXELS, 64)),
        ("Idefics3ImageProcessor", OPTIONS["Idefics3ImageProcessor"], Resolution(MAX_PIXELS, 256)),
        ("Qwen2VLImageProcessor", OPTIONS["Qwen2VLImageProcessor"], Resolution(65_536)),
        ("Gemma4ImageProcessor", {}, Resolution(280 * 48**2)),
    ],
)
def test_a_models_resolution_follows_its_options(name, options, resolution):
    import transformers

    entry = Entry("m", Source("a/b"), image_options=options)
    processor = SimpleNamespace(image_processor=getattr(transformers, name)())
    assert image_scaling.resolution_of(entry, BackendSettings(), processor) == resolution
