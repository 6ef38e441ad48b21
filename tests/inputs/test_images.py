import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.pictures import drawing, in_base64, inline, saved
from tests.servers import TICKET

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


FILES = {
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


def declaring(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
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
