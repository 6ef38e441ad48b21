"""Reads pages with PDFium. It runs as a process of its own, which `pdf.py` starts and limits."""

import ctypes
import io
import math
import signal
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice, pairwise
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

import pypdfium2
from pypdfium2 import raw

from systemone.inputs.pdf_layout import SPACE, Line, Rule, Word, lay_out

# About 140 dots an inch on A4, at which ordinary print is legible.
IMAGE_SIDE_PIXELS = 1600
# A scanner may stamp a line of real text on a page; a text layer from OCR is longer.
MAX_STAMP_CHARACTERS = 200
# A page with more is a drawing, whose lines are no cell borders.
MAX_PATH_POINTS = 20_000
LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
# What PDFium puts for a hyphen at the end of a line, and for the line break after it.
LAST_HYPHEN = "\x02"
ANNOTATION_SIZE = 10.0
PASSWORD_FIELD = 1 << 13

Point: TypeAlias = complex
# The direction of a text, in degrees. Each direction is laid out by itself.
Angle: TypeAlias = int


def serve(connection: Connection) -> None:
    """Answers each call with its result and None, or with None and what is wrong."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    documents: dict[int, Any] = {}
    while True:
        try:
            seconds, call, id, *arguments = connection.recv()
        except EOFError:
            return
        signal.alarm(math.ceil(seconds) + 5)  # in case the parent is no longer there to end it
        result: Any = None
        problem = None
        try:
            if call == "open":
                documents[id] = _open(*arguments)
                result = len(documents[id])
            elif call == "page":
                result = _read_page(documents[id], *arguments)
            else:
                documents.pop(id).close()
        except OSError as error:
            problem = f"cannot be read: {error.strerror or error}"
        except pypdfium2.PdfiumError as error:
            problem = f"is not a PDF, or is damaged: {error}"
            if error.err_code == raw.FPDF_ERR_PASSWORD:
                problem = "is encrypted, and its password is missing or wrong"
        except NotImplementedError as error:
            problem = str(error)
        signal.alarm(0)
        connection.send((result, problem))


def _open(source: Any, password: str | None) -> Any:
    document = pypdfium2.PdfDocument(source, password)
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:  # its pages only say "Please wait"
        raise NotImplementedError("is a dynamic XFA form; print it to a PDF in Adobe Reader")
    document.init_forms()
    return document


def _read_page(document: Any, number: int, render: str) -> tuple[str, bytes | None]:
    """Its text, and its image if that is asked for or the page has no text."""
    with closing(document[number - 1]) as page:
        text_page = page.get_textpage()
        is_scanned = _is_scanned(page, _readable(text_page.get_text_bounded()))
        image = _render(page) if is_scanned or render == "always" else None
        annotations = list(_take_annotations(document.formenv, page))
        # What remains, such as a stamp, becomes part of the page when that is next loaded.
        if not raw.FPDFPage_GetAnnotCount(page) or (
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) != raw.FLATTEN_SUCCESS
        ):
            text = _text(page, text_page, annotations)
        else:
            with closing(document[number - 1]) as flat:
                text = _text(flat, flat.get_textpage(), annotations)
        return text, image or (None if text else _render(page))


def _text(page: Any, text_page: Any, annotations: list[tuple[str, Point, Point]]) -> str:
    by_angle = _lines(page, text_page)
    upright = page.get_rotation()
    angles = sorted(by_angle, key=lambda it: -sum(map(len, by_angle[it]))) or [upright]
    edges = list(_edges(page))
    texts = []
    for angle in angles:
        turn = _turn(angle)
        words = [_place(text, one * turn, other * turn) for text, one, other in annotations]
        rules: list[Rule] = [
            (one.real, min(one.imag, other.imag), max(one.imag, other.imag))
            for one, other in ((one * turn, other * turn) for one, other in edges)
            if abs(one.real - other.real) < 0.5
        ]
        texts.append(lay_out(by_angle[angle], words if angle == angles[0] else [], rules))
    return _readable("\n".join(texts).translate(LIGATURES))


def _lines(page: Any, text_page: Any) -> dict[Angle, list[Line]]:
    """A word ends at a space, and wherever another text object is placed apart from it."""
    by_angle: dict[Angle, list[Line]] = defaultdict(list)
    handle, box, matrix = text_page.raw, raw.FS_RECTF(), raw.FS_MATRIX()
    x, y = ctypes.c_double(), ctypes.c_double()
    page_left, page_bottom, page_right, page_top = page.get_bbox()
    word: Word | None = None
    last_object, angle, turn, size = None, 0, _turn(0), 1.0
    starts_line, follows_space, was_alone = True, False, False
    for index in range(text_page.count_chars()):
        character = chr(min(raw.FPDFText_GetUnicode(handle, index), sys.maxunicode))
        if character.isspace() or character == "\0":
            word, starts_line = None, starts_line or character == "\n"
            follows_space |= not raw.FPDFText_IsGenerated(handle, index)
            continue
        raw.FPDFText_GetLooseCharBox(handle, index, box)
        if not (page_left <= box.right and box.left <= page_right):
            continue
        if not (page_bottom <= box.top and box.bottom <= page_top):
            continue
        text_object = raw.FPDFText_GetTextObject(handle, index)
        if is_new_object := bytes(text_object) != bytes(last_object or b""):
            raw.FPDFText_GetMatrix(handle, index, matrix)
            size = abs(raw.FPDFText_GetFontSize(handle, index)) * math.hypot(matrix.c, matrix.d)
            size = size if size > 1 else max(1.0, box.top - box.bottom)  # a Type 3 font
            # OCR follows a scan's slant, which differs from line to line.
            new_angle = 15 * round(math.degrees(math.atan2(matrix.b, matrix.a)) / 15) % 360
            if new_angle != angle:
                angle, turn, word, starts_line = new_angle, _turn(new_angle), None, True
        one, other = complex(box.left, box.bottom) * turn, complex(box.right, box.top) * turn
        left, right = (one.real, other.real) if one.real < other.real else (other.real, one.real)
        if word is None or is_new_object or left - word.right > size:
            raw.FPDFText_GetCharOrigin(handle, index, x, y)
            baseline = (complex(x.value, y.value) * turn).imag
            is_apart = is_new_object and not follows_space
            is_apart = is_apart and _are_separate(handle, index, last_object, was_alone)
            if word and is_apart and (word.text[-1] + character).isdecimal():
                word = None  # the digits may be in two cells
            if word is None or not _continues(word, left, right, baseline, size):
                word = Word("", left, right, baseline, size, is_apart, index)
                if starts_line:
                    by_angle[angle].append([])
                by_angle[angle][-1].append(word)
        word.text += "-" if character == LAST_HYPHEN else character
        word.left, word.right = min(word.left, left), max(word.right, right)
        last_object, was_alone = text_object, is_new_object
        follows_space, starts_line = False, character == LAST_HYPHEN
        word = None if starts_line else word
    return by_angle


def _continues(word: Word, left: float, right: float, baseline: float, size: float) -> bool:
    gap = max(left - word.right, word.left - right) / size
    return -0.5 < gap < SPACE and abs(baseline - word.baseline) <= SPACE * size


def _are_separate(handle: Any, index: int, before: Any, is_one_character: bool) -> bool:
    """Whether the object at `index` begins a text. OCR has one a word, and Chrome one a letter."""
    own, following = (raw.FPDFText_GetTextObject(handle, it) for it in (index, index + 1))
    if not is_one_character or bytes(own) == bytes(following):
        return bool(raw.FPDFTextObj_GetTextRenderMode(own) != raw.FPDF_TEXTRENDERMODE_INVISIBLE)
    return len({raw.FPDFPageObj_GetMarkedContentID(it) for it in (before, own)}) > 1


def _turn(angle: Angle) -> complex:
    """The factor that turns a point so that text at this angle runs along the x axis."""
    return complex(math.cos(math.radians(angle)), -math.sin(math.radians(angle)))


def _place(text: str, one: Point, other: Point) -> Word:
    """Text is in the middle of a box for one line, and at the top of a higher one."""
    (left, right), (bottom, top) = sorted((one.real, other.real)), sorted((one.imag, other.imag))
    middle = max((bottom + top) / 2, top - 1.2 * ANNOTATION_SIZE)
    right = min(right, left + len(text) * ANNOTATION_SIZE / 2)
    inset = min(2, (right - left) / 4)
    baseline = middle - ANNOTATION_SIZE / 3
    return Word(text, left + inset, right - inset, baseline, ANNOTATION_SIZE, order=sys.maxsize)


def _take_annotations(form: Any, page: Any) -> Iterator[tuple[str, Point, Point]]:
    """The form's values and the typed notes, with two corners each. They are then hidden."""
    box, unseen = raw.FS_RECTF(), raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        text = "" if raw.FPDFAnnot_GetFlags(annotation) & unseen else _shown(form, annotation)
        if text is not None:
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
        if text and text.strip() and raw.FPDFAnnot_GetRect(annotation, box):
            yield " ".join(text.split()), complex(box.left, box.bottom), complex(box.right, box.top)
        raw.FPDFPage_CloseAnnot(annotation)


def _shown(form: Any, annotation: Any) -> str | None:
    """None if only its appearance can tell."""
    subtype = raw.FPDFAnnot_GetSubtype(annotation)
    if subtype == raw.FPDF_ANNOT_FREETEXT:
        return _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents") or None
    if subtype != raw.FPDF_ANNOT_WIDGET or not form:
        return None
    field = form, annotation
    match raw.FPDFAnnot_GetFormFieldType(*field):
        case raw.FPDF_FORMFIELD_CHECKBOX | raw.FPDF_FORMFIELD_RADIOBUTTON:
            return "[x]" if raw.FPDFAnnot_IsChecked(*field) else "[ ]"
        case raw.FPDF_FORMFIELD_COMBOBOX | raw.FPDF_FORMFIELD_LISTBOX:
            options = range(raw.FPDFAnnot_GetOptionCount(*field))
            chosen = (it for it in options if raw.FPDFAnnot_IsOptionSelected(*field, it))
            labels = [_string(raw.FPDFAnnot_GetOptionLabel, *field, it) for it in chosen]
            return ", ".join(labels) or _string(raw.FPDFAnnot_GetFormFieldValue, *field)
        case raw.FPDF_FORMFIELD_TEXTFIELD:
            if raw.FPDFAnnot_GetFormFieldFlags(*field) & PASSWORD_FIELD:
                return ""
            return _string(raw.FPDFAnnot_GetFormFieldValue, *field) or None
    return None


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")


def _edges(page: Any) -> Iterator[tuple[Point, Point]]:
    """The straight lines of the page. Some programs draw one as a thin filled rectangle."""
    fill, stroke, x, y = ctypes.c_int(), ctypes.c_int(), ctypes.c_float(), ctypes.c_float()
    budget = MAX_PATH_POINTS
    for path in islice(page.get_objects([raw.FPDF_PAGEOBJ_PATH]), MAX_PATH_POINTS):
        if (budget := budget - (count := raw.FPDFPath_CountSegments(path))) < 0:
            return
        matrix, parent = path.get_matrix(), path
        while parent := parent.container:
            matrix = matrix.multiply(parent.get_matrix())
        points = []
        for segment in (raw.FPDFPath_GetPathSegment(path, index) for index in range(count)):
            raw.FPDFPathSegment_GetPoint(segment, x, y)
            is_line = raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_LINETO
            points.append((complex(*matrix.on_point(x.value, y.value)), is_line))
        lines = [(start, end) for (start, _), (end, is_line) in pairwise(points) if is_line]
        raw.FPDFPath_GetDrawMode(path, fill, stroke)
        if stroke or any(0 < abs(end - start) < 3 for start, end in lines):
            yield from lines


def _is_scanned(page: Any, text: str) -> bool:
    """`text` is the page's own, without what was typed onto it."""
    if not text or len(text) > MAX_STAMP_CHARACTERS:
        return not text and raw.FPDFPage_CountObjects(page) > 0
    covered = 0.0
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        while image.container:  # a nested image's bounds are not in the page's units
            image = image.container
        left, bottom, right, top = image.get_bounds()
        covered += (right - left) * (top - bottom)
    return bool(covered > page.get_width() * page.get_height() / 4)


def _readable(text: str) -> str:
    """Empty for the nonsense that comes of a font with no mapping to Unicode."""
    # PDFium gives a character such as an emoji in two halves.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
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


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
