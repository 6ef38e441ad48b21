import json

import pytest

from systemone.inputs.tables.reading import Table
from systemone.protocol.errors import SetupError

CLEAN = 'state,team\n"Zoë, again\nplease",billing\nlate; lost,shipping\n'
ROWS = [["Zoë, again\nplease", "billing"], ["late; lost", "shipping"]]
SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons": 'state;team\n"Zoë, again\nplease";billing\n"late; lost";shipping\n',
    "tabs": 'state\tteam\n"Zoë, again\nplease"\tbilling\nlate; lost\tshipping\n',
    "header": CLEAN.replace("state,team", " State , TEAM"),
    "empty rows": "\n" + CLEAN.replace("billing\n", "billing\n\n,\n") + " ,\n",
    "title": "Tickets, by team\nExported today,\n\n" + CLEAN,
    "title that is a name": "State\n" + CLEAN,
    "excel's hint": "sep=,\n" + CLEAN,
    "trailing delimiters": CLEAN.replace("team\n", "team,\n").replace("ing\n", "ing,\n"),
}


def read(path, encoding="utf-8"):
    table = Table(path, ["state", "team"], encoding)
    assert [table.column("state"), table.column("team"), len(table.columns)] == [0, 1, 2]
    return list(table.rows())


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(saved, text):
    assert [row.cells for row in read(saved(text))] == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_suggested_and_then_read(saved, encoding):
    path = saved(CLEAN, encoding=encoding)
    with pytest.raises(SetupError, match=f"--encoding {encoding}"):
        read(path)
    assert [row.cells for row in read(path, encoding)] == ROWS


def test_json_lines_may_lack_keys_and_a_broken_line_is_one_bad_row(saved):
    lines = [json.dumps({"state": "a"}), "", "{broken", json.dumps({"team": "b", "state": [1]})]
    first, broken, last = read(saved("\n".join(lines), "t.jsonl"))
    assert (first.cells, last.cells) == (["a", None], [[1], "b"])
    assert "line 3" in broken.error


def test_a_stray_quote_or_comma_spoils_its_own_row_alone(saved):
    rows = read(saved('state,team\n"open,billing\nfine,shipping\na, b,billing\n'))
    assert [row.error and row.error[:11] for row in rows] == ["has a stray", None, "has 3 cells"]
    assert rows[1].cells == ["fine", "shipping"]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("Title\nstate,teams\n", "t.csv", "row 2: has no column `team`; the nearest: `teams`"),
        ("state,team,team\n", "t.csv", "2 columns are named `team`"),
        ("", "t.csv", "is empty"),
        ('[{"state": "a"}]', "t.jsonl", "line 1 is not one JSON object"),
        (CLEAN, "t.xlsx", "cannot be read as xlsx"),
        (CLEAN, "t.parquet", "cannot be read as parquet"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(saved, text, name, message):
    with pytest.raises(SetupError, match=message):
        read(saved(text, name))


def test_json_lines_as_python_writes_them_keep_every_key(saved):
    row = {"state": "a", "team": float("nan"), "x": [float("inf")], "cut": "hi \ud83d"}
    table = Table(saved(json.dumps(row), "t.jsonl"), ["state"])
    assert [(row.cells, row.error) for row in table.rows()] == [
        (["a", None, ["Infinity"], "hi \ufffd"], None)
    ]


def test_in_a_file_of_one_column_a_comma_is_text(saved):
    lines = ["Dear team,", "one, two,,", '"Hello", she said']
    table = Table(saved("\n".join(["state", *lines, '"quoted, too"'])), ["state"])
    assert [row.cells for row in table.rows()] == [[line] for line in [*lines, "quoted, too"]]


def cells(path, wanted=("text",)):
    return [row.error or row.cells for row in Table(path, wanted).rows()]


def test_an_unquoted_comma_fails_its_row_even_if_the_last_column_is_empty(saved):
    bad = "1,I paid twice, please refund me,\n"
    error = "has 4 cells and the header has 3; put a cell that holds ',' in quotes"
    assert cells(saved("id,text,notes\n" + bad)) == [error]
    assert cells(saved("id,text,notes\n" + bad + "2,ok,\n" * 3)) == [error, *[["2", "ok", ""]] * 3]
    assert cells(saved("id,text,notes\n" + bad * 3)) == [error] * 3


def test_rows_that_all_end_with_a_delimiter_are_read_with_a_warning(saved, caplog):
    assert cells(saved("id,text\n" + "1,ok,\n" * 3)) == [["1", "ok"]] * 3
    assert "every row has more cells than the header; check it for unquoted ','" in caplog.text


@pytest.mark.parametrize("line", ["{n}\t{text}\n", "{text}\t{n}\r\n", "{n}\t{text}\t\n"])
def test_quotes_in_a_tsv_that_quotes_nothing_are_text(saved, line):
    texts = ['"Never again, she said', "fine", 'I ordered the 27"', '"Great" service', '"open']
    lines = (line.format(n=n, text=text) for n, text in enumerate(["text", *texts]))
    table = Table(saved("".join(lines), "t.tsv"), ["text"])
    found = [row.error or row.cells[table.column("text")] for row in table.rows()]
    assert found == texts


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('id,text\n1,"Never again\n2,fine\n3,the 27"\n', "row 2: a quoted cell spans lines"),
        ("id,text,notes\n1,first line\nsecond line,x\n", "row 2: has fewer cells"),
    ],
)
def test_valid_csv_that_looks_broken_is_pointed_out(saved, caplog, text, warning):
    cells(saved(text))
    assert warning in caplog.text


@pytest.mark.parametrize("row", [2, 62, 66])
@pytest.mark.parametrize("text", ["I tried by phone, email, and chat", "email;chat", "Email"])
def test_a_row_that_holds_the_columns_name_is_not_the_header(saved, row, text):
    lines = ["email", *(f"Hello, number {n}" for n in range(65))]
    lines[row - 1] = text
    assert cells(saved("\n".join(lines)), ["email"]) == [[line] for line in lines[1:]]


def test_quotes_that_never_close_spoil_only_their_rows(saved):
    found = cells(saved("id,text\n" + 'x","y\n' * 20_000 + "1,ok\n"))
    assert (len(found), found[-1]) == (20_001, ["1", "ok"])
