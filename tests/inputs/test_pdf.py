import io
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from systemone import SetupError, SystemOneError
from systemone.inputs import pdf as reading
from systemone.inputs.pdf import Pdf
from systemone.inputs.pdf_pages import IMAGE_SIDE_PIXELS
from tests.pdfs import PICTURE, document, many_strokes, one_page, scan, writing

ENCRYPTED = Path(__file__).with_name("encrypted.pdf")
LONG = "\n".join(["The tenant pays the rent on the first day of each month."] * 5)


def read(source, **options):
    return [(it.number, it.text, bool(it.image)) for it in Pdf(source, **options).read()]


def test_text_pages_go_as_text_scans_as_images_and_blank_pages_not_at_all():
    file = document("One\nTwo", "", scan())
    assert read(file) == [(1, "One\nTwo", False), (3, "", True)]
    assert read(file, render="always") == [(1, "One\nTwo", True), (3, "", True)]
    assert read(file, render="never", pages="1-2") == [(1, "One\nTwo", False)]
    with pytest.raises(SystemOneError, match="page 3: is scanned and has no text"):
        read(file, render="never")


def test_a_scan_keeps_its_picture():
    (page,) = Pdf(scan("blue")).read()
    image = Image.open(io.BytesIO(page.image))
    assert image.width == IMAGE_SIDE_PIXELS
    assert image.getpixel((400, 400)) == pytest.approx((0, 0, 255), abs=8)


@pytest.mark.parametrize(
    ("picture", "text", "as_image"),
    [
        ((612, 700), "Scanned with a phone", True),
        ((612, 700), LONG, False),  # a text layer from OCR
        ((60, 60), "A letter with a logo", False),
    ],
)
def test_a_page_with_a_picture_and_text(picture, text, as_image):
    assert read(one_page(PICTURE.format(*picture) + writing(text))) == [(1, text, as_image)]


def test_a_note_on_a_scan_does_not_make_it_a_page_of_text():
    note = f"/Annots [<< /Subtype /FreeText /Rect [72 700 500 720] /Contents ({'Seen. ' * 50}) >>]"
    [(_, text, as_image)] = read(one_page(PICTURE.format(612, 700), note))
    assert (text[:5], as_image) == ("Seen.", True)


def test_a_page_that_takes_too_much_memory_fails_alone(monkeypatch):
    other, slow = reading.PdfReader(Pdf(document("a"))), reading.PdfReader(Pdf(many_strokes()))
    monkeypatch.setattr(reading, "MAX_PAGE_MEMORY", 20 << 20)
    with pytest.raises(SystemOneError, match="page 1: takes over 20 MiB to read"):
        slow.page(1)
    monkeypatch.undo()
    assert other.page(1).text == "a"


@pytest.mark.parametrize("pages", ["4, 1-2", [4, 2, 1, 1], iter([1, 2, 4])])
def test_chosen_pages_keep_their_numbers(pages):
    assert [page[:2] for page in read(document(*"abcd"), pages=pages)] == [
        (1, "a"),
        (2, "b"),
        (4, "d"),
    ]


def test_an_encrypted_file_needs_its_password():
    assert read(ENCRYPTED, password="sesame") == [(1, "Secret", False)]
    assert "sesame" not in repr(Pdf(ENCRYPTED, password="sesame"))
    with pytest.raises(SystemOneError, match=r"encrypted\.pdf: is encrypted"):
        read(ENCRYPTED)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (b"", {}, "is not a PDF, or is damaged"),
        (document("a")[:200], {}, "is not a PDF, or is damaged"),
        (Path(__file__), {}, "test_pdf.py: is not a PDF"),
        ("missing.pdf", {}, "missing.pdf: cannot be read: No such file"),
        (Path(__file__).parent, {}, "is not a regular file"),
        (one_page("", "", "/NeedsRendering true /AcroForm << /XFA [] >>"), {}, "dynamic XFA"),
        (document("a"), {"pages": "2"}, "has no page 2; its last is 1"),
        (b"", {"pages": [0]}, "the first is 1"),
        (b"", {"pages": "3-1"}, "as in 1-3,7"),
        (b"", {"pages": "1-999999999"}, "at most 500"),
        (b"", {"combine": "max"}, "combine: use one of any, all, mean"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(source, options, message):
    with pytest.raises(SystemOneError, match=message):
        read(source, **options)


def test_limits_are_checked_before_a_page_is_read(monkeypatch):
    monkeypatch.setattr(reading, "MAX_PAGES", 2)
    with pytest.raises(SystemOneError, match="has 3 pages and the limit is 2"):
        reading.PdfReader(Pdf(document(*"abc")))
    assert len(read(document(*"abc"), pages="2-3")) == 2
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 100)
    with pytest.raises(SystemOneError, match="bytes and the limit is 100"):
        reading.PdfReader(Pdf(document("a")))


def test_threads_may_read_at_once():
    files = [document(f"File {number}", LONG) for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        assert [pages[0][1] for pages in pool.map(read, files)] == [f"File {n}" for n in range(24)]


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(SetupError, match=r"systemone\[pdf\]"):
        read(b"")
