import re
import unicodedata
from collections import Counter
from random import Random

import pytest

from systemone.inputs.pdf import Pdf
from systemone.inputs.pdf_layout import Word, lay_out
from tests.pdfs import FONT, one_page, stream, writing


def at(x, y, text, size=12):
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET "


def text_of(content, *annotations, page_keys="", more=()):
    ids = " ".join(f"{5 + len(more) + n} 0 R" for n in range(len(annotations)))
    objects = [*more, *(f"<< /Type /Annot /F 4 /P 3 0 R {it} >>" for it in annotations)]
    file = one_page(content, f"/Annots [{ids}] {page_keys}", "/AcroForm << /Fields [] >>", *objects)
    [page] = Pdf(file).read()
    return page.text


NARROW = (
    at(72, 700, "Code") + at(109, 700, "Amount") + at(72, 686, "44102") + at(109, 686, "150.00")
)


def test_narrow_cells_stay_apart():
    assert text_of(NARROW) == "Code | Amount\n44102 | 150.00"
    turned = f"0 1 -1 0 800 0 cm {NARROW}"
    assert text_of(turned, page_keys="/Rotate 90") == "Code | Amount\n44102 | 150.00"
    assert text_of(at(72, 700, "3") + at(80, 700, "150.00")) == "3 | 150.00"
    assert text_of("BT /F 12 Tf 72 700 Td [(44102) -800 (150.00)] TJ ET") == "44102 | 150.00"
    assert text_of(at(72, 700, "44") + at(85.35, 700, "102")) == "44102"
    assert text_of(writing("Call 020 7946 0958")) == "Call 020 7946 0958"


def test_a_border_separates_cells():
    assert (
        text_of("97 695 m 97 712 l S " + at(72, 700, "New") + at(99, 700, "York")) == "New | York"
    )


@pytest.mark.parametrize("by_column", [False, True])
def test_an_empty_cell_keeps_the_others_under_their_headings(by_column):
    cells = [(72, 700, "Item"), (200, 700, "Debit"), (300, 700, "Credit")]
    cells += [(72, 680, "Rent"), (240, 680, "850"), (72, 660, "Pay"), (340, 660, "2,000")]
    content = "".join(at(*cell) for cell in (sorted(cells) if by_column else cells))
    assert text_of(content) == "Item | Debit | Credit\nRent | 850\nPay | | 2,000"


def test_columns_of_prose_are_read_one_after_the_other():
    lines = [
        (x, 700 - 14 * n, f"Line {n} of the column at {x} goes on")
        for x in (50, 320)
        for n in range(4)
    ]
    assert text_of("".join(at(*line) for line in lines)).splitlines() == [it[2] for it in lines]


@pytest.mark.parametrize(
    ("before", "raised", "after", "text"),
    [
        ("$850", "2", " a month", "$850 [2] a month"),
        ("", "2", "850 people", "[2] 850 people"),
        ("40 m", "2", "", "40 m²"),
        ("3 x 10", "6", "", "3 x 10^6"),
        ("the 1", "st", ".", "the 1st."),
    ],
)
def test_a_raised_mark_never_joins_a_number(before, raised, after, text):
    content = f"/F 12 Tf ({before}) Tj /F 7 Tf 4 Ts ({raised}) Tj /F 12 Tf 0 Ts ({after}) Tj"
    assert text_of(f"BT 72 700 Td {content} ET") == text


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        ("The agree-\nment ends.", "The agreement ends."),
        ("reference AB-\n1234 is paid", "reference AB-1234 is paid"),
        ("from 2019-\n2021", "from 2019-2021"),
        ("Mrs Smith-\nJones", "Mrs Smith-Jones"),
        ("to anna-\nmaria@example.com", "to anna-maria@example.com"),
        ("A long-term loan, a long-\nterm debt", "A long-term loan, a long-term debt"),
        ("150.00-\n200.00", "150.00-\n200.00"),
    ],
)
def test_a_hyphen_at_the_end_of_a_line_goes_only_from_an_ordinary_word(lines, text):
    assert text_of(writing(lines)) == text


def test_a_forms_values_stand_beside_their_labels():
    def field(x, y, keys, width=100):
        return f"/Subtype /Widget /T ({x} {y}) /Rect [{x} {y - 4} {x + width} {y + 12}] {keys}"

    def box(x, state):
        return field(x, 640, f"/FT /Btn /V /{state} /AS /{state} /AP << /N << /On 5 0 R >> >>", 12)

    labels = at(72, 700, "Surname:") + at(72, 680, "City:") + at(72, 660, "Country:")
    labels += at(72, 640, "Smoker?") + at(164, 640, "Yes") + at(234, 640, "No")
    text = text_of(
        labels,
        field(150, 680, "/FT /Tx /V (Leeds)"),
        field(150, 700, "/FT /Tx /V (Example)"),
        field(300, 700, "/FT /Tx /V (hidden) /F 2"),
        field(300, 680, "/FT /Tx /V (password) /Ff 8192"),
        field(150, 660, "/FT /Ch /Ff 131072 /V (GB) /Opt [[(FR) (France)] [(GB) (Britain)]]"),
        box(150, "Off"),
        box(220, "On"),
        more=[stream("0 0 9 9 re f", "/Subtype /Form /BBox [0 0 12 16]")],
    )
    assert text == "Surname: Example\nCity: Leeds\nCountry: Britain\nSmoker? | [ ] Yes | [x] No"


def test_a_typed_note_and_a_stamp_are_read_where_they_stand():
    look = stream(at(0, 4, "PAID"), f"/Subtype /Form /BBox [0 0 60 20] /Resources {FONT}")
    text = text_of(
        at(72, 700, "Top") + at(72, 500, "Bottom"),
        "/Subtype /Stamp /Rect [72 550 132 570] /AP << /N 5 0 R >>",
        "/Subtype /FreeText /Rect [72 600 300 630] /DA (/F 12 Tf) /Contents (Approved by Maria)",
        more=[look],
    )
    assert text == "Top\nApproved by Maria\nPAID\nBottom"


def test_a_list_is_no_table():
    content = at(72, 700, "1.") + at(110, 700, "Pay the rent") + at(110, 686, "on time.")
    assert text_of(content) == "1. | Pay the rent\non time."


def test_no_arrangement_loses_a_character():
    def word(y):
        text, size = (
            random.choice(["7", "a", "x:", "B-", "1.5", "long" * 9]),
            random.choice([7, 12]),
        )
        left = random.uniform(0, 200)
        return Word(text, left, left + len(text) * size / 2, y + random.choice([0, 4]), size)

    random = Random(0)
    for _ in range(300):
        heights = random.choices(range(0, 84, 14), k=6)
        lines = [[word(y) for _ in range(random.randint(1, 4))] for y in heights]
        drawn = Counter(re.findall(r"\w", "".join(it.text for line in lines for it in line)))
        text = unicodedata.normalize("NFKC", lay_out(lines, [], [(100, 0, 50)]))
        assert Counter(re.findall(r"\w", text)) == drawn
