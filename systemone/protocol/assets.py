"""Converts the SDKs' `assets` into the request's `images`.

An asset goes by a reference, a string that the caller also writes wherever the image is meant. The
assets follow the request's `images`, and each reference becomes its image's name, as "image 1".
"""

import base64
from collections.abc import Mapping
from typing import Any

from systemone.protocol.errors import invalid, shorten
from systemone.protocol.schema import Asset, Choice, Common, Noul, Question

Parts = Mapping[str, bytes]
# Each reference with its image's name.
Names = list[tuple[str, str]]


def image_name(number: int) -> str:
    """What a prompt calls an image. The first is number 1."""
    return f"image {number}"


def attach(request: Common, parts: Parts) -> Names:
    """Moves the assets to `images`. `parts` are the files of a multipart body, by name."""
    unclaimed, images, names = dict(parts), list(request.images or ()), []
    for reference, asset in (request.assets or {}).items():
        if not reference.strip():
            raise invalid("assets", "a reference is blank; give every asset one, such as `<photo>`")
        images.append(_claim(f"assets.{reference}", asset, unclaimed, parts))
        names.append((reference, image_name(len(images))))
    for name in unclaimed:
        problem = f"no asset uses the part `{shorten(name)}`; name it in `assets` or leave it out"
        raise invalid("body", problem)
    request.assets = None
    if names:
        request.images = images
    # The longest first, because `photo` also occurs in `photo2`.
    return sorted(names, key=lambda pair: -len(pair[0]))


def _claim(place: str, asset: Asset, unclaimed: dict[str, bytes], parts: Parts) -> str:
    """The asset's file, in base64."""
    if asset.part is None:
        if asset.data_base64 is None:
            raise invalid(place, "has no image; give `data_base64`, or `part` in a multipart body")
        return asset.data_base64
    if asset.part in unclaimed:
        return base64.b64encode(unclaimed.pop(asset.part)).decode()
    if asset.part in parts:
        problem = "belongs to another asset; send a part for each"
    else:
        problem = "is not a part of the body; send it as multipart/form-data, with that part"
    raise invalid(f"{place}.part", f"`{shorten(asset.part)}` {problem}")


def rename_in_question(question: Question, names: Names) -> None:
    question.instructions = rename(question.instructions, names)
    if isinstance(question, Choice):
        question.criteria = {
            option: _describe(option, rename(description, names), names)
            for option, description in question.criteria.items()
        }
    elif isinstance(question, Noul):
        sides: Any = question.criteria or {}
        sides.update({side: rename(text, names) for side, text in sides.items()})
    else:
        question.criteria = rename(question.criteria, names)


def _describe(option: str, description: Any, names: Names) -> Any:
    """An option keeps its name, for the answer. If that means an image, its description says so."""
    meaning = _replace(option, names)
    if meaning == option:
        return description
    return meaning if description is None else [meaning, description]


def rename(text: Any, names: Names) -> Any:
    if isinstance(text, str):
        return _replace(text, names)
    if isinstance(text, list):
        return [rename(item, names) for item in text]
    if isinstance(text, dict):
        renamed = {_replace(key, names): rename(value, names) for key, value in text.items()}
        if len(renamed) < len(text):
            raise invalid(
                "assets",
                "a reference and its image's name are keys of one object; rename one of them",
            )
        return renamed
    return text


def _replace(text: str, names: Names) -> str:
    """A name that was put in is not searched again: it may well hold another reference."""
    for index, (reference, name) in enumerate(names):
        if reference in text:
            shorter = names[index + 1 :]
            return name.join([_replace(piece, shorter) for piece in text.split(reference)])
    return text
