import datetime

import pytest

from systemone import fields
from systemone.evals.field_labels import comparable
from systemone.evals.labels import BadLabel, LabelReader
from systemone.schema import Choice, Noul, Score

NUMBER, DATE, TIME = fields.NumberField(), fields.DateField(), fields.TimeField()


def choice(*names):
    return Choice(criteria=dict.fromkeys(names))


@pytest.mark.parametrize(
    ("question", "index", "cells"),
    [
        (Noul(), 0, ["yes", " TRUE ", "Y", "1", "1.0", 1, True]),
        (Noul(), 1, ["No", "false", "0", 0.0, False]),
        (Noul(criteria={"true": "spam", "false": "ham"}), 1, ["Ham", "no"]),
        (choice("a", "card_lost"), 1, ["Card Lost", " card_lost\u00a0"]),
        (choice("us", "US"), 1, ["US", " US"]),
        (choice("2", "1"), 1, [1, "1.0"]),
        (choice("no", "yes", "maybe"), 1, [True, "TRUE", "1"]),
        (Score(criteria=["low", "high"]), 1, ["HIGH", "1", 1.0]),
        (Score(criteria=["1", "2", "3"]), 0, ["1", 1.0]),
    ],
)
def test_a_label_is_read_however_it_is_written(question, index, cells):
    assert [LabelReader(question)(cell) for cell in cells] == [index] * len(cells)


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
    with pytest.raises(BadLabel, match=message):
        LabelReader(question)(cell)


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
        (fields.ListField(items="text"), [], ["", "[]"]),
    ],
)
def test_a_fields_label_equals_the_value_that_it_means(field, value, cells):
    assert [comparable(field, cell) for cell in cells] == [comparable(field, value)] * len(cells)
    assert (comparable(field, value) is None) == (not value)


@pytest.mark.parametrize(
    ("field", "cell"),
    [
        (NUMBER, "1,234"),
        (NUMBER, "5 kg"),
        (DATE, "01/02/2024"),
        (DATE, "March 2024"),
        (TIME, "14"),
        (fields.ForecastField(min=0, max=9, horizon=3), "1; 2"),
    ],
)
def test_a_value_that_could_be_two_things_is_refused(field, cell):
    with pytest.raises(BadLabel):
        comparable(field, cell)
