import datetime

import pytest

from systemone.fit.evals.field_labels import canonical_value, field_label_parser
from systemone.fit.evals.labels import TRUE, UNLABELLED, LabelError, LabelParser, TagParser
from systemone.protocol import fields
from systemone.protocol.schema import Choice, Noul, Score

NUMBER, DATE, TIME = fields.NumberField(), fields.DateField(), fields.TimeField()


def choice(*names):
    return Choice(criteria=dict.fromkeys(names))


@pytest.mark.parametrize(
    ("question", "index", "cells"),
    [
        (Noul(), 0, ["yes", " TRUE ", "Y", "1", "1.0", 1, True]),
        (Noul(), 1, ["No", "false", "0", 0.0, False]),
        (Noul(criteria={"true": "spam", "false": "ham"}), 1, ["Ham", "no"]),
        (choice("a", "card_lost"), 1, ["Card Lost", "Card lost.", " card_lost\u00a0"]),
        (choice("us", "US"), 1, ["US", " US"]),
        (choice("2", "1"), 1, [1, "1.0"]),
        (choice("no", "yes", "maybe"), 1, [True, "TRUE", "1"]),
        (Score(criteria=["low", "high"]), 1, ["HIGH", "1", 1.0]),
        (Score(criteria=["1", "2", "3"]), 0, ["1", 1.0]),
    ],
)
def test_a_label_is_read_however_it_is_written(question, index, cells):
    assert [LabelParser(question)(cell) for cell in cells] == [index] * len(cells)


@pytest.mark.parametrize(
    ("question", "cell", "message"),
    [
        (Noul(), "maybe", "write yes or no"),
        (Noul(criteria={"true": "No", "false": "Yes"}), "yes", "could mean `true` or `false`"),
        (choice("us", "US"), "Us", "could mean `us` or `US`"),
        (choice("a", "b"), "0", "is not an option"),
        (Score(criteria=["low", "high"]), "2", "its index from 0 to 1"),
        (Score(criteria=["1", "2"]), "0", "is not an option"),
    ],
)
def test_a_label_is_never_guessed(question, cell, message):
    with pytest.raises(LabelError, match=message):
        LabelParser(question)(cell)


@pytest.mark.parametrize(
    ("field", "value", "cells"),
    [
        (NUMBER, 1234.5, ["1234.50", "1,234.5", "1.234,5", "1234,5", "1 234,5", 1234.5]),
        (NUMBER, None, ["", None, "NULL", float("nan")]),
        (DATE, "2024-03-04", ["2024-03-04", "4 March 2024", datetime.datetime(2024, 3, 4)]),
        (DATE, "2024-03-15", ["15/03/2024", "3/15/2024", "2024/3/15"]),
        (TIME, "14:30:00", ["14:30", "2:30 pm", datetime.time(14, 30)]),
        (fields.DatetimeField(), "2024-03-04T09:00:00", ["2024-03-04 9:00"]),
        (fields.TextField(), "Ada Lovelace", [" ada  lovelace"]),
        (fields.ListField(items="number"), [2, 1], ["[1, 2]", "1; 2", [1.0, 2]]),
        (fields.ListField(items="text"), ["12", "a"], ['[12, "a"]']),
        (fields.ListField(items="text"), [], ["", "[]"]),
    ],
)
def test_a_fields_label_equals_the_value_that_it_means(field, value, cells):
    assert [canonical_value(field, cell) for cell in cells] == [
        canonical_value(field, value)
    ] * len(cells)
    assert (canonical_value(field, value) is None) == (not value)


@pytest.mark.parametrize(
    ("field", "cell"),
    [
        (NUMBER, "1,234"),
        (NUMBER, "5 kg"),
        (NUMBER, "5 10"),
        (fields.ListField(items="number"), "1, 2"),
        (fields.ListField(items="number"), "10,200,300"),
        (DATE, "01/02/2024"),
        (DATE, "24-03-15"),
        (DATE, "March 2024"),
        (TIME, "14"),
        (fields.ForecastField(min=0, max=9, horizon=3), "1; 2"),
    ],
)
def test_a_value_that_could_be_two_things_is_refused(field, cell):
    with pytest.raises(LabelError):
        canonical_value(field, cell)


def test_a_point_before_three_digits_is_refused_only_among_decimal_commas():
    assert field_label_parser(NUMBER, ["1.500", "2.25", "1,234.5"])("1.500") == 1.5
    read = field_label_parser(NUMBER, ["1.500", "2,25"])
    assert [read(cell) for cell in ("1.500,5", "0.125", 1.125)] == [1500.5, 0.125, 1.125]
    with pytest.raises(LabelError, match="decimal comma"):
        read("1.500")


def test_long_whole_numbers_differ_in_their_last_digit():
    assert canonical_value(NUMBER, "4006381333931") != canonical_value(NUMBER, 4006381333932)


@pytest.mark.parametrize(
    ("field", "column"),
    [
        (DATE, {"15.03.2026": "2026-03-15", "02.04.2026": "2026-04-02", "N/A": None}),
        (DATE, {"3/15/26": "2026-03-15", "2/4/26": "2026-02-04", "2026-01-02": "2026-01-02"}),
        (
            fields.DatetimeField(),
            {"15/03/2026 9:00": "2026-03-15T09:00:00", "02/04/2026 9:00": "2026-04-02T09:00:00"},
        ),
        (fields.ListField(items="date"), {"15.3.26; 2.4.26": ["2026-03-15", "2026-04-02"]}),
        (NUMBER, {"$999.99": 999.99, "(3.75)": -3.75, "n/a": None, "12,000": 12000}),
        (NUMBER, {"12,000": 12000, "1,250.50": 1250.5, "1,23,456": 123456, "1.125": 1.125}),
        (NUMBER, {"12.000 €": 12000, "1.250,50 EUR": 1250.5, "1,125": 1.125, "0,125": 0.125}),
        (NUMBER, {"-US$75": -75, "($1,200)": -1200, "5-": -5, "1'250": 1250, "7%": 7, "-": None}),
        (fields.TextField(), {"None": "none", "n/a": None}),
    ],
)
def test_a_column_of_labels_is_read_in_its_own_style(field, column):
    parse = field_label_parser(field, column)
    assert {cell: parse(cell) for cell in column} == column


@pytest.mark.parametrize(
    ("field", "column"),
    [(DATE, ["02/04/2026", "15/03/2026", "03/15/2026"]), (NUMBER, ["12,000", "2.5", "2,5"])],
)
def test_a_column_of_mixed_styles_settles_nothing(field, column):
    with pytest.raises(LabelError):
        field_label_parser(field, column)(column[0])


def test_a_missing_value_is_no_label_unless_it_names_an_option():
    assert LabelParser(Noul())("N/A") is UNLABELLED
    assert LabelParser(choice("EU", "NA"))("na") == 1


@pytest.mark.parametrize(
    ("tags", "cells"),
    [
        (["pin", "new"], ["pin; new", "New,PIN", "pin|new;", ["pin", "new"], "['pin' 'new']"]),
        (["pin", "new"], ['["pin", "new"]', "[pin, new]", "pin\nnew"]),
        (["pin", "lost, stolen"], ["pin; lost, stolen"]),
        ([], ["", None, float("nan"), "[]", [], "none"]),
    ],
)
def test_a_cell_of_tags_labels_every_noul(tags, cells):
    ids = ["pin", "new", "lost, stolen"]
    parser = TagParser(ids)
    for cell in cells:
        assert [name for name in ids if parser.parser_for(name)(cell) == TRUE] == tags
