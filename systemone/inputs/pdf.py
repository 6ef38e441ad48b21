"""Reads a PDF's pages with PDFium: as text where a page has text, and otherwise as an image."""

import io
import os
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from systemone.config.extras import require
from systemone.protocol.errors import invalid

MAX_FILE_BYTES = 256 << 20
MAX_PAGES = 500
# About 140 dots an inch on A4, at which ordinary print is legible.
IMAGE_SIDE_PIXELS = 1600
# A scanner may stamp a line of real text on a page; a text layer from OCR is longer.
MAX_STAMP_CHARACTERS = 200
LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}

Combine: TypeAlias = Literal["any", "all", "mean"]
Render: TypeAlias = Literal["auto", "always", "never"]

# PDFium is not thread-safe, even for different documents.
_pdfium_lock = threading.Lock()


@dataclass(frozen=True)
class Page:
    """`number` counts from 1. `image` is a JPEG file, for a page that the model has to see."""

    number: int
    text: str
    image: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Pdf:
    """A PDF file or its bytes, as a state. Each page is one request.

    `pages` counts from 1, and may be a string such as "1-3,7". `combine` makes one answer of the
    pages' answers to a question. `render` says which pages go as images; "auto" is scanned ones.
    """

    source: str | os.PathLike[str] | bytes = field(repr=False)
    _: KW_ONLY
    pages: Iterable[int] | str | None = None
    combine: Combine = "any"
    render: Render = "auto"
    password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, kind in {"combine": Combine, "render": Render}.items():
            if getattr(self, name) not in get_args(kind):
                raise invalid(name, f"use one of {', '.join(get_args(kind))}")
        if self.pages is not None:
            object.__setattr__(self, "pages", _page_numbers(self.pages))

    @property
    def name(self) -> str:
        return "the PDF" if isinstance(self.source, bytes) else os.fspath(self.source)

    def read(self) -> Iterator[Page]:
        """The chosen pages as the model gets them. Blank pages are left out."""
        with closing(PdfReader(self)) as reader:
            yield from filter(None, map(reader.page, reader.numbers))


class PdfReader:
    """An open document. Any thread may call it."""

    def __init__(self, pdf: Pdf) -> None:
        self._pdfium, self._pdf = require("pypdfium2", "pdf"), pdf
        with self._reading(pdf.name):
            self._document = self._pdfium.PdfDocument(_checked_source(pdf), pdf.password)
            self._document.init_forms()
            count = len(self._document)
        self.numbers: list[int] = [*map(int, pdf.pages or range(1, count + 1))]
        if len(self.numbers) > MAX_PAGES or self.numbers[-1] > count:
            self.close()
            if pdf.pages:
                raise invalid(pdf.name, f"has no page {self.numbers[-1]}; its last is {count}")
            problem = f"has {count:,} pages and the limit is {MAX_PAGES}; choose some with `pages`"
            raise invalid(pdf.name, problem, limit=MAX_PAGES)

    def page(self, number: int) -> Page | None:
        """None for a blank page."""
        with self._reading(f"{self._pdf.name}, page {number}"):
            if self._document.formenv:  # what was typed into a form is not yet the page's text
                with closing(self._document[number - 1]) as page:
                    page.flatten()
            with closing(self._document[number - 1]) as page:
                text = _clean(page.get_textpage().get_text_bounded())
                render = self._pdf.render
                scanned = render == "auto" and self._is_scanned(page, text)
                image = _render(page) if scanned or render == "always" else None
        return Page(number, text, image) if text or image else None

    def close(self) -> None:
        with _pdfium_lock:
            self._document.close()

    def _is_scanned(self, page: Any, text: str) -> bool:
        if not text or len(text) > MAX_STAMP_CHARACTERS:
            return not text
        covered = 0.0
        for image in page.get_objects([self._pdfium.raw.FPDF_PAGEOBJ_IMAGE]):
            while image.container:  # a nested image's bounds are not in the page's units
                image = image.container
            left, bottom, right, top = image.get_bounds()
            covered += (right - left) * (top - bottom)
        return bool(covered > page.get_width() * page.get_height() / 4)

    @contextmanager
    def _reading(self, place: str) -> Iterator[None]:
        try:
            with _pdfium_lock:
                yield
        except OSError as error:
            raise invalid(place, f"cannot be read: {error.strerror or error}") from error
        except self._pdfium.PdfiumError as error:
            if error.err_code == self._pdfium.raw.FPDF_ERR_PASSWORD:
                raise invalid(
                    place, "is encrypted, and its password is missing or wrong"
                ) from error
            raise invalid(place, f"is not a PDF, or is damaged: {error}") from error


def _checked_source(pdf: Pdf) -> bytes | Path:
    source = pdf.source if isinstance(pdf.source, bytes) else Path(pdf.source).expanduser()
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    if isinstance(source, Path) and not source.is_file():
        raise invalid(pdf.name, "is not a regular file")
    if size > MAX_FILE_BYTES:
        problem = f"has {size:,} bytes and the limit is {MAX_FILE_BYTES:,}; split it"
        raise invalid(pdf.name, problem, limit=MAX_FILE_BYTES)
    return source


def _page_numbers(pages: Iterable[int] | str) -> tuple[int, ...]:
    chosen = _parse_ranges(pages) if isinstance(pages, str) else pages
    numbers = [*islice(chosen, MAX_PAGES + 1)]
    if len(numbers) > MAX_PAGES:
        raise invalid("pages", f"choose at most {MAX_PAGES}", limit=MAX_PAGES)
    if not numbers or min(numbers) < 1:
        raise invalid("pages", "choose at least one page; the first is 1")
    return tuple(sorted(set(numbers)))


def _parse_ranges(text: str) -> Iterator[int]:
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise invalid("pages", "give page numbers and ranges, as in 1-3,7")
        yield from numbers


def _clean(text: str) -> str:
    """Empty for the nonsense that comes of a font with no mapping to Unicode."""
    # PDFium puts U+0002 for the hyphen of a word that is broken at the end of a line.
    text = text.replace("\r\n", "\n").replace("\x02", "").translate(LIGATURES).strip()
    unreadable = sum(not (it.isprintable() or it.isspace()) or it == "\ufffd" for it in text)
    return "" if unreadable > len(text) / 4 else text


def _render(page: Any) -> bytes | None:
    """None for a page of one colour."""
    with closing(page.render(scale=IMAGE_SIDE_PIXELS / max(page.get_size()))) as bitmap:
        image = bitmap.to_pil().convert("RGB")
    if all(low == high for low, high in image.getextrema()):
        return None
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return file.getvalue()
