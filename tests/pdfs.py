"""Small PDFs, made in memory."""

import io
import zlib

import pypdfium2

from tests.pictures import drawing

FONT = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
# One black pixel, stretched over the given width and height.
PICTURE = "q {} 0 0 {} 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 00> EI Q "


def stream(content, keys=""):
    return f"<< {keys} /Length {len(content)} >>\nstream\n{content}\nendstream"


def writing(text, top=720):
    lines = " T* ".join(f"({line}) Tj" for line in text.splitlines())
    return f"BT /F 12 Tf 14 TL 72 {top} Td {lines} ET" if text else ""


def one_page(content, page_keys="", catalog_keys="", *more):
    """PDFium rebuilds the cross-reference table, which is left out."""
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog_keys} >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R "
        f"/Resources {FONT} {page_keys} >>",
        stream(content),
        *more,
    ]
    body = "".join(f"{number} 0 obj\n{it}\nendobj\n" for number, it in enumerate(objects, 1))
    return f"%PDF-1.7\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n".encode()


def many_strokes():
    strokes = zlib.compress(b"0 0 m 9 9 l S\n" * 2_000_000, 1).hex()
    return one_page("", "/Contents 5 0 R", "", stream(strokes, "/Filter [/AHx /Fl]"))


def scan(colour="red"):
    file = io.BytesIO()
    drawing(colour).save(file, "PDF")
    return file.getvalue()


def document(*pages):
    """A page is its text, or a PDF of its own."""
    joined, file = pypdfium2.PdfDocument.new(), io.BytesIO()
    for page in pages:
        source = pypdfium2.PdfDocument(one_page(writing(page)) if isinstance(page, str) else page)
        joined.import_pages(source)
        source.close()
    joined.save(file)
    joined.close()
    return file.getvalue()
