import struct
import zlib
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from systemone.inputs.images import Resolution
from tests.pictures import drawing, in_base64, inline, saved
from tests.servers import ROOT, TICKET

UPRIGHT = drawing("black")


def seen(server, image):
    reply = server.post(TICKET | {"images": [image]})
    assert reply.status_code == 200, reply.text
    return server.engine.images[-1]


def refusal(server, image):
    reply = server.post(TICKET | {"images": [inline(UPRIGHT), image]})
    assert reply.status_code == 400
    assert reply.json()["error"]["detail"]["place"] == "images[1]"
    return reply.json()["error"]["message"]


def assert_upright(image):
    assert (image.mode, image.size) == ("RGB", UPRIGHT.size)
    assert np.abs(np.asarray(image, float) - np.asarray(UPRIGHT, float)).mean() < 3


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(UPRIGHT.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)


def black_on_nothing():
    image = Image.new("RGBA", UPRIGHT.size, (0, 0, 0, 0))
    image.putalpha(UPRIGHT.convert("L").point(lambda value: 255 - value))
    return image


def sixteen_bit():
    # Nearly black: clipped to 8 bits instead of scaled, it would be white.
    return Image.fromarray(np.maximum(np.asarray(UPRIGHT.convert("L"), np.uint16) * 257, 300))


def deep_tiff(bits, order="<", white_is_zero=False):
    """Pillow cannot write these."""
    grey = np.asarray(UPRIGHT.convert("L"), np.uint32) * (2**bits - 1) // 255
    samples = (2**bits - 1 - grey if white_is_zero else grey).ravel()
    data = samples.astype(f"{order}u2").tobytes()
    if bits == 12:
        data = bytes.fromhex("".join(f"{it:03x}" for it in samples))
    tags = {256: 96, 257: 64, 258: bits, 262: int(not white_is_zero), 273: 86, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHII", tag, 4, 1, it) for tag, it in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + data


def with_thumbnail():
    thumbnail = UPRIGHT.reduce(4)
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    return saved(UPRIGHT, "TIFF", save_all=True, append_images=[thumbnail])


FILES = {
    "12-bit": deep_tiff(12),
    "12-bit, white is zero": deep_tiff(12, ">", white_is_zero=True),
    "12 bits in 16": saved(Image.fromarray(np.asarray(UPRIGHT.convert("L"), np.uint16) * 16)),
    "white is zero": deep_tiff(16, white_is_zero=True),
    "white is zero, big-endian": deep_tiff(16, ">", white_is_zero=True),
    "fax": saved(UPRIGHT.resize((96, 32)), "TIFF", dpi=(196, 98)),
    "turned fax": saved(
        UPRIGHT.transpose(Image.Transpose.ROTATE_90).resize((64, 48)),
        "TIFF",
        dpi=(196, 98),
        tiffinfo={274: 6},
    ),
    "thumbnail": with_thumbnail(),
    "large profile": saved(UPRIGHT, icc_profile=bytes(3 << 20)),
    "turned HEIC": (ROOT / "tests/inputs/turned.heic").read_bytes(),
    **{format: saved(UPRIGHT, format) for format in ("JPEG", "WEBP", "BMP", "TIFF", "AVIF")},
    "turned": turned(),
    "transparent": saved(black_on_nothing()),
    "transparent palette": saved(black_on_nothing(), "GIF"),
    "CMYK": saved(UPRIGHT.convert("CMYK"), "JPEG"),
    "16-bit": saved(sixteen_bit()),
    "palette": saved(UPRIGHT.convert("P")),
    "1-bit": saved(UPRIGHT.convert("1")),
    "animated": saved(UPRIGHT, "GIF", save_all=True, append_images=[drawing("blue")]),
    "MPO": saved(UPRIGHT, "MPO", save_all=True, append_images=[drawing("blue")]),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_seen_as_a_person_sees_it(server, name):
    assert_upright(seen(server, in_base64(FILES[name])))


def test_every_inline_form_is_the_same_picture(server):
    digits = inline(UPRIGHT)
    for form in [
        f"data:image/png;base64,{digits}",
        f" {digits[:20]}\r\n{digits[20:]}\n",
        digits.rstrip("=").replace("+", "-").replace("/", "_"),
        {"mediaType": "image/png", "base64": digits},
        {"content_type": "image/jpeg", "base64": digits},
    ]:
        assert_upright(seen(server, form))


def test_images_keep_their_order_and_are_processed_once(server):
    colours = ["red", "blue"]
    server.post(TICKET | {"state": "<image>", "images": [inline(drawing(c)) for c in colours]})
    assert [image.tobytes() for image in server.engine.images] == [
        drawing(colour).tobytes() for colour in colours
    ]


def test_each_page_is_an_image_if_no_other_image_loses_its_number(server):
    pages = [drawing("red"), drawing("blue", (50, 80))]
    file = inline(pages[0], "TIFF", save_all=True, append_images=pages[1:])
    seen(server, file)
    assert [it.tobytes() for it in server.engine.images] == [it.tobytes() for it in pages]
    assert "Image 2" in server.engine.prompts[0]
    reply = server.post(TICKET | {"images": [file, inline(UPRIGHT)]})
    assert "images[0]: has 2 pages" in reply.text


@pytest.mark.parametrize(
    ("card", "icon", "ink", "background"),
    [(None, None, "white", 0), (None, "navy", "white", 128), ("white", None, "black", 255)],
)
def test_the_background_shows_what_is_drawn(server, card, icon, ink, background):
    image = Image.new("RGBA", (200, 80))
    draw = ImageDraw.Draw(image)
    if card or icon:
        draw.rectangle((5, 5, 190 if card else 50, 70), fill=card or icon)
    draw.text((70, 20), "PAID", fill=ink, font_size=30)
    assert seen(server, inline(image)).getpixel((0, 0)) == (background,) * 3


def test_a_long_image_is_tiled_or_refused_with_the_largest_size_that_works(server):
    def tiles(width, height):
        server.engine.forget()
        image = Image.linear_gradient("L").resize((width, height))
        seen(server, inline(image))
        return server.engine.images

    server.engine.chat.resolution = Resolution(side=512)
    assert [len(tiles(*size)) for size in [(800, 2400), (4000, 800), (100, 1500)]] == [1, 1, 1]
    reply = server.post(TICKET | {"images": [inline(Image.new("L", (800, 8000)))]})
    assert "at most 800 x 4,106" in reply.text
    tall = [np.asarray(it)[:, 0, 0] for it in tiles(800, 4106)]
    assert (len(tall), tall[0][0], tall[-1][-1]) == (4, 0, 255)
    assert all(one[-1] > other[0] for one, other in pairwise(tall))
    assert [it.height for it in tiles(3000, 200)] == [200] * 4


def declaring(side, height=None):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, height or side, 8, 2, 0, 0, 0)
    png = saved(UPRIGHT)
    return in_base64(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


@pytest.mark.parametrize(
    ("image", "remedy"),
    [
        ("not base64!", "is not base64"),
        ("é", "is not base64"),
        ("", "is not an image"),
        (in_base64(b"<svg/>"), "is not an image"),
        (inline(UPRIGHT, "PCX"), "is not an image"),
        (in_base64(saved(UPRIGHT)[:16]), "send"),
        (in_base64(saved(UPRIGHT)[:-80]), "cut off"),
        (declaring(50_000), "too many pixels"),
        (declaring(8_001), "too many pixels"),
        (declaring(1, 40_000_000), "a side may have at most 65,535"),
        (inline(UPRIGHT, "TIFF", save_all=True, append_images=[UPRIGHT] * 3), "has 4 pages"),
        (in_base64(saved(UPRIGHT) + bytes(5 << 20)), "at most 5,242,880"),
        ("http://127.0.0.1/a.png", "multimodal.allow_remote_urls"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_image_is_refused_with_its_place(server, image, remedy):
    assert remedy in refusal(server, image)
    assert not server.engine.prompts


def test_each_image_is_scaled_before_the_next_is_decoded(server, monkeypatch):
    steps, transpose = [], ImageOps.exif_transpose
    monkeypatch.setattr(
        ImageOps, "exif_transpose", lambda *a, **k: steps.append("decode") or transpose(*a, **k)
    )
    monkeypatch.setattr(
        server.engine.chat, "scale_image", lambda it: steps.append("scale") or it.resize((2, 2))
    )
    server.post(TICKET | {"images": [inline(UPRIGHT)] * 2})
    assert steps == ["decode", "scale"] * 2
    assert [image.size for image in server.engine.images] == [(2, 2)] * 2


@pytest.mark.parametrize(
    ("step", "error", "status"),
    [
        ("decode", MemoryError(), 500),
        ("decode", OSError("out of memory when reading image file"), 500),
        ("decode", SyntaxError("broken PNG file"), 400),
        ("scale", RuntimeError("cannot allocate memory"), 500),
        ("scale", ValueError("absolute aspect ratio must be smaller than 200"), 400),
    ],
)
def test_a_failure_is_a_400_only_when_the_image_is_at_fault(
    server, monkeypatch, step, error, status
):
    def fail(*_, **__):
        raise error

    where = {"decode": (ImageOps, "exif_transpose"), "scale": (server.engine.chat, "scale_image")}
    monkeypatch.setattr(*where[step], fail)
    assert server.post(TICKET | {"images": [inline(UPRIGHT)]}).status_code == status
