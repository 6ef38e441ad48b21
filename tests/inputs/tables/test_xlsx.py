import datetime
import tracemalloc
import zipfile

import openpyxl
import pytest

from systemone.inputs.tables.cells import problem_with, to_text
from systemone.inputs.tables.reading import Table
from systemone.inputs.tables.xlsx import Workbook
from systemone.protocol.errors import SetupError

HEADER = ["state", "team"]


@pytest.fixture
def saved(tmp_path):
    def saved(*sheets, edit=lambda workbook: None, xml=lambda name, text: text):
        workbook = openpyxl.Workbook()
        for number, rows in enumerate(sheets):
            sheet = workbook.create_sheet() if number else workbook.active
            for row in rows:
                sheet.append(row)
        edit(workbook)
        workbook.save(tmp_path / "first.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "first.xlsx") as first,
            zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out,
        ):
            for name in first.namelist():
                out.writestr(name, xml(name, first.read(name).decode()))
        return tmp_path / "t.xlsx"

    return saved


def cells(path):
    return [row.cells for row in Table(path, HEADER).rows()]


def only_cell(saved, xml):
    def replace(name, text):
        return text.replace('<c r="A2" t="n"><v>7</v></c>', xml)

    return cells(saved([HEADER, [7, "b"]], xml=replace))[0][0]


def test_the_table_is_found_under_a_title_on_a_later_sheet(saved):
    path = saved([["Notes", "by Ada"]], [["Tickets"], [], ["State", "Team"], [1, 2], [], [3, 4]])
    assert [(it.number, it.cells) for it in Table(path, HEADER).rows()] == [
        (4, [1, 2]),
        (6, [3, 4]),
    ]


def test_a_hidden_sheet_is_not_read_and_an_unread_one_is_named(saved, caplog):
    def hide(workbook):
        workbook.active = 1
        workbook.worksheets[0].sheet_state = "hidden"

    old, new = [HEADER, ["old", 1]], [HEADER, ["new", 2]]
    assert cells(saved(old, new, old, edit=hide)) == [["new", 2]]
    assert "only the sheet `Sheet1` is read, and not `Sheet2`" in caplog.text
    with pytest.raises(SetupError, match="Hidden sheets are not read: `Sheet`"):
        Table(saved(old, [["notes"]], edit=hide), HEADER).column("state")


def test_a_merged_cell_fills_the_cells_that_it_covers(saved):
    def merge(workbook):
        for area in ("A1:B1", "B3:B5", "A6:C7"):
            workbook.active.merge_cells(area)

    rows = [["Title"], HEADER, ["a", "billing"], ["b"], ["c"], ["both"], [], ["d"]]
    expected = [["a", "billing"], ["b", "billing"], ["c", "billing"], ["both"] * 2, ["d", None]]
    assert cells(saved(rows, edit=merge)) == expected


def test_strict_ooxml_reads_as_the_usual_kind(saved):
    def strict(name, text):
        usual, purl = "http://schemas.openxmlformats.org", "http://purl.oclc.org/ooxml"
        text = text.replace(f"{usual}/spreadsheetml/2006", f"{purl}/spreadsheetml")
        return text.replace(f"{usual}/officeDocument/2006", f"{purl}/officeDocument")

    row = ["a", datetime.datetime(2026, 3, 4, 12, 30)]
    assert cells(saved([HEADER, row], xml=strict)) == [row]


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        ('<c t="str"><f>B2</f><v>two_x000D_\nlines</v></c>', "two\r\nlines"),
        ('<c t="str"><f>""</f><v></v></c>', ""),
        (
            '<c t="inlineStr"><is><r><t>東</t></r><r><t>京</t></r><rPh><t>ト</t></rPh></is></c>',
            "東京",
        ),
        ('<c t="d"><v>2026-03-04</v></c>', "2026-03-04"),
        ("<c><v>9400111899223197428491</v></c>", "9400111899223197428491"),
        ("<c><v>6.02E+23</v></c>", "6.02e23"),
    ],
)
def test_a_cell_reads_as_it_is_shown(saved, xml, text):
    assert (to_text(cell := only_cell(saved, xml)), problem_with(cell)) == (text, None)


@pytest.mark.parametrize(
    ("xml", "problem"),
    [
        ('<c t="e"><v>#BLOCKED!</v></c>', "the spreadsheet error #BLOCKED!"),
        ("<c><f>B2</f></c>", "no saved value"),
        ("<c><f>B2</f><v>0</v></c>", "no saved value"),  # as XlsxWriter leaves it
        ("<c><v>9.40011189922319E+21</v></c>", "rounded to 15 digits"),
        ("<c><v>4111111111111110</v></c>", "rounded to 15 digits"),
    ],
)
def test_a_cell_that_lost_its_value_says_how(saved, xml, problem):
    assert problem in problem_with(only_cell(saved, xml))


@pytest.mark.parametrize(("mib", "limit"), [(20, "larger than 16 MiB"), (70, "200 times its size")])
def test_an_enormous_cell_is_refused_without_reading_it_whole(saved, mib, limit):
    def enlarge(name, text):
        return text.replace("<v>7", "<v>" + "7" * (mib << 20))

    path = saved([HEADER, [7, "b"]], xml=enlarge)
    tracemalloc.start()
    with pytest.raises(SetupError, match=limit):
        cells(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


def test_an_empty_cell_in_the_last_column_does_not_widen_its_row(saved):
    def style(workbook):
        workbook.active["XFD2"].number_format = "0%"

    [sheet] = Workbook(saved([HEADER, ["a", "b"]], edit=style)).sheets.values()
    assert [row.cells for row in sheet.rows()] == [HEADER, ["a", "b"]]
