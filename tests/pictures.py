"""Small image files, made in memory."""

import base64
import io

from PIL import Image, ImageDraw


def drawing(colour="red", size=(96, 64)):
    """A disc to the left of the middle, on white: turned or mirrored, it is another picture."""
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse((4, 4, size[1] * 3 // 4, size[1] * 3 // 4), fill=colour)
    return image


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def in_base64(data):
    return base64.b64encode(data).decode()


def inline(image, format="PNG", **options):
    return in_base64(saved(image, format, **options))
