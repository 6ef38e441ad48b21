"""A PDF's pages: as text where a page has text, and otherwise as an image."""

import atexit
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import psutil

from systemone.config.extras import require
from systemone.protocol.errors import SystemOneError, invalid

MAX_FILE_BYTES = 256 << 20
MAX_PAGES = 500
# For reading one page. A page of text takes milliseconds, and a large scan about a second.
MAX_PAGE_SECONDS, MAX_PAGE_MEMORY = 20.0, 768 << 20

Combine: TypeAlias = Literal["any", "all", "mean"]
Render: TypeAlias = Literal["auto", "always", "never"]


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

    def __init__(self, pdf: Pdf, timeout: float | None = None) -> None:
        """`timeout` shortens the time that a page may take."""
        require("pypdfium2", "pdf")
        self._pdf, self._source = pdf, _checked_source(pdf)
        self._seconds = min(timeout or MAX_PAGE_SECONDS, MAX_PAGE_SECONDS)
        with _Worker.lock:
            count = self._open()
        self.numbers: list[int] = [*map(int, pdf.pages or range(1, count + 1))]
        if len(self.numbers) > MAX_PAGES or self.numbers[-1] > count:
            self.close()
            if pdf.pages:
                raise invalid(pdf.name, f"has no page {self.numbers[-1]}; its last is {count}")
            problem = f"has {count:,} pages and the limit is {MAX_PAGES}; choose some with `pages`"
            raise invalid(pdf.name, problem, limit=MAX_PAGES)
        self._failure: SystemOneError | None = None

    def page(self, number: int) -> Page | None:
        """None for a blank page."""
        place, render = f"{self._pdf.name}, page {number}", self._pdf.render
        with _Worker.lock:
            if self._failure:  # the document has failed, and the pages that wait may be as slow
                raise self._failure
            try:
                if not self._worker.is_running:  # another document's page ended it
                    self._open()
                call = "page", id(self), number, render
                text, image = self._worker.call(place, self._seconds, *call)
            except SystemOneError as error:
                self._failure = error
                raise
        if render == "never" and image and not text:
            remedy = "let it go as an image, or leave it out with `pages`"
            raise invalid(place, f"is scanned and has no text; {remedy}", page=number)
        return Page(number, text, None if render == "never" else image) if text or image else None

    def close(self) -> None:
        with _Worker.lock:
            if self._worker.is_running:
                self._worker.call(self._pdf.name, MAX_PAGE_SECONDS, "close", id(self))

    def _open(self) -> int:
        self._worker = _Worker.current()
        call = "open", id(self), self._source, self._pdf.password
        return int(self._worker.call(self._pdf.name, MAX_PAGE_SECONDS, *call))


class _Worker:
    """The process that runs PDFium for all documents.

    PDFium has no limits of its own, and a call to it can be ended only with its process.
    """

    lock = threading.Lock()
    _current: "_Worker | None" = None

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        command = [sys.executable, "-P", "-m", "systemone.inputs.pdf_pages", str(theirs.fileno())]
        with theirs:
            self._process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._parent = os.getpid()
        atexit.register(self._stop)

    @classmethod
    def current(cls) -> "_Worker":
        if cls._current is None or not cls._current.is_running:
            cls._current = cls()
        return cls._current

    @property
    def is_running(self) -> bool:
        return self._parent == os.getpid() and self._process.poll() is None

    def call(self, place: str, seconds: float, *call: Any) -> Any:
        try:
            self._connection.send((seconds, *call))
            self._wait(place, seconds)
            result, problem = self._connection.recv()
        except (EOFError, OSError) as error:
            self._stop()
            raise invalid(place, "is damaged in a way that crashes the PDF reader") from error
        except BaseException:
            self._stop()
            raise
        if problem:
            raise invalid(place, problem)
        return result

    def _wait(self, place: str, seconds: float) -> None:
        deadline, before = time.monotonic() + seconds, self._memory()
        remedy = "leave it out with `pages`, or print it to a PDF as an image"
        while not self._connection.poll(0.05):
            if time.monotonic() > deadline:
                raise invalid(place, f"takes over {seconds:g} seconds to read; {remedy}")
            if self._memory() - before > MAX_PAGE_MEMORY:
                raise invalid(place, f"takes over {MAX_PAGE_MEMORY >> 20} MiB to read; {remedy}")

    def _memory(self) -> int:
        with suppress(psutil.Error):  # it has just crashed
            return self._process.memory_info().rss
        return 0

    def _stop(self) -> None:
        atexit.unregister(self._stop)
        if self.is_running:
            self._process.kill()
            self._process.wait()
        self._connection.close()


def _checked_source(pdf: Pdf) -> bytes | Path:
    source = pdf.source if isinstance(pdf.source, bytes) else Path(pdf.source).expanduser()
    try:
        size = len(source) if isinstance(source, bytes) else source.stat().st_size
    except OSError as error:
        raise invalid(pdf.name, f"cannot be read: {error.strerror}") from error
    if isinstance(source, Path) and not source.is_file():
        raise invalid(pdf.name, "is not a regular file")
    if size > MAX_FILE_BYTES:
        problem = f"has {size:,} bytes and the limit is {MAX_FILE_BYTES:,}; split it"
        raise invalid(pdf.name, problem, limit=MAX_FILE_BYTES)
    return source if isinstance(source, bytes) else source.absolute()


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
