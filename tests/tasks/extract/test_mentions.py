from datetime import date
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from systemone.tasks.extract.mentions.base import ascii_digits
from systemone.tasks.extract.mentions.context import DateContext
from systemone.tasks.extract.mentions.dates import find_dates
from systemone.tasks.extract.mentions.durations import find_durations
from systemone.tasks.extract.mentions.numbers import find_numbers
from systemone.tasks.extract.mentions.times import find_datetimes, find_times

WEDNESDAY = DateContext(date(2026, 3, 4))


def cases(table):
    """Lines of `text => value, value`."""
    rows = (line.strip().split(" =>") for line in table.strip().split("\n"))
    return [(text, values.replace(",", " ").split()) for text, values in rows]


@pytest.mark.parametrize(
    ("text", "values"),
    cases("""
    1.5k, $5m, 1.5M, £1.2 bn and 3 lakh => 1500, 5e6, 1.5e6, 1.2e9, 3e5
    $1,250.50 or 1.250,50 € or 1 250,50 € or 1'250.50 => 1250.5, 1250.5, 1250.5, 1250.5
    1\u202f250 and 10 000 and 12,34,567 and 1.000.000 => 1250, 10000, 1234567, 1e6
    120 135 150 and 1,2,3 => 120, 135, 150, 1, 2, 3
    2,5 kg and 0,125 and 1.234 and .5 and 1e3 => 2.5, 0.125, 1.234, 0.5, 1000
    EUR1200, Rs.500, x2, 3x and 12% => 1200, 500, 2, 3, 12
    -$5, $-6, \u22127, minus eight and 10-20 => -5, -6, -7, -8, 10, 20
    5%-10% and 10€\u201320€ and 3% -4% => 5, 10, 10, 20, 3, -4
    1/2, 3 1/4, 1½ and a rating of 4/5 => 0.5, 3.25, 1.5, 4, 5
    two hundred and five, twenty-one, a dozen, one point two five => 205, 21, 12, 1.25
    two and a half million; half a million; one million two hundred thousand => 2.5e6, 5e5, 1.2e6
    a 5m cable for flat 5B => 5, 5
    价格是\uff13\uff10\uff10元 and ٤٢ => 300, 42
    someone has none =>
    """),
)
def test_numbers(text, values):
    assert [mention.value for mention in find_numbers(ascii_digits(text))] == [
        *map(Fraction, values)
    ]


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("2.5 km", "m", 2500),
        ("500m", "Kilometres", "0.5"),
        ("90 minutes", "hours", "1.5"),
        ("2 pounds", "g", "907.18474"),
        ("2 pounds", "GBP", 2),
        ("fifty cents", "USD", "0.5"),
        ("5 euros", "USD", 5),
        ("5 kg", "m", 5),
    ],
)
def test_a_unit_is_converted_only_within_its_kind(text, unit, value):
    assert [mention.value for mention in find_numbers(text, unit)] == [Fraction(value)]


@pytest.mark.parametrize(
    ("text", "minutes"),
    cases("""
    an hour and a half; one and a half hours; 1 1/2 hours; 1.5 hrs => 90, 90, 90, 90
    1h30m; 1h30; 1:30:00; PT1H30M; 1 hour and 30 minutes => 90, 90, 90, 90, 90
    half an hour; three quarters of an hour; 30s => 30, 45, 0.5
    a 2-day trial; 2 business days; a couple of days => 2880, 2880, 2880
    an hour and a quarter; 2 hours and a quarter of the cake => 75, 120
    2 days and 3 days => 2880, 4320
    a second time in the 1990s =>
    """),
)
def test_durations(text, minutes):
    assert [mention.value / 60 for mention in find_durations(text)] == [*map(Fraction, minutes)]


@pytest.mark.parametrize(
    ("text", "days"),
    cases("""
    2024-03-05; 2024/3/5; 2024年3月5日 => 2024-03-05, 2024-03-05, 2024-03-05
    Mar 5th, 2025; 5\u00a0March 2025; 05-Mar-25 => 2025-03-05, 2025-03-05, 2025-03-05
    the twenty-first of May; March 2025; 3 March '24 => 2026-05-21, 2025-03-01, 2024-03-03
    5.3.2024 => 2024-03-05
    born 13/05/85 => 1985-05-13
    Friday; this Friday; next Friday; last Friday => 2026-03-06, 2026-03-06, 2026-03-13, 2026-02-27
    Wednesday; this Wednesday; Monday last week => 2026-03-11, 2026-03-04, 2026-02-23
    On Monday I was charged. It is due on Monday. => 2026-03-02, 2026-03-09
    I paid on 1 June. It expires on 1 February. => 2025-06-01, 2027-02-01
    It is due on 1 March. I was told 9 March. => 2026-03-01, 2026-03-09
    the day after tomorrow; in two weeks; a month ago => 2026-03-06, 2026-03-18, 2026-02-04
    a week from tomorrow; 2 weeks and 3 days ago => 2026-03-12, 2026-02-15
    in a year and a half; half a year ago => 2027-09-04, 2025-09-04
    2 days and 3 days ago => 2026-03-01
    half a month ago; in a week and a half =>
    by the end of the month; since last week => 2026-03-31, 2026-02-23
    on the 31st; on the 2nd of next month => 2026-03-31, 2026-04-02
    March 5-7, 2025 => 2025-03-05, 2025-03-07
    March 5 - April 2, 2025; Dec 28-Jan 3, 2020 => 2025-03-05, 2025-04-02, 2019-12-28, 2020-01-03
    from 1 January to 31 March 2024 => 2024-01-01, 2024-03-31
    from the 28th to the 3rd of May => 2026-04-28, 2026-05-03
    29 February => 2028-02-29
    30th February; 2023-02-29; 13/13/2024 =>
    I sat in the sun at 10.0.0.12, as I may 5 times =>
    """),
)
def test_dates(text, days):
    assert [str(mention.value) for mention in find_dates(text, WEDNESDAY)] == days


@pytest.mark.parametrize(
    ("rest", "value", "alternative"),
    [
        ("", date(2024, 3, 5), date(2024, 5, 3)),
        (" to 25/05/2024", date(2024, 5, 3), None),
        (" to 05/25/2024", date(2024, 3, 5), None),
        (" to 05/25/2024 or 26/05/2024", date(2024, 3, 5), date(2024, 5, 3)),
    ],
)
def test_other_dates_settle_the_order_of_day_and_month(rest, value, alternative):
    first = find_dates(f"03/05/2024{rest}", WEDNESDAY)[0]
    assert (first.value, first.alternative) == (value, alternative)


@pytest.mark.parametrize(
    ("text", "times"),
    cases("""
    3pm; 3\u202fP.M.; 15:00; 15h00; 3 o'clock in the afternoon => 15:00, 15:00, 15:00, 15:00, 15:00
    12am; 12:30 pm; noon; midnight; 24:00 => 00:00, 12:30, 12:00, 00:00, 00:00
    half past two; quarter to six pm; 20 mins after 10 PM => 02:30, 17:45, 22:20
    at seven thirty; tonight at 8; 9 tomorrow evening; at 15.30 => 07:30, 20:00, 21:00, 15:30
    9-5pm; 2 to 4 pm; from 9 to 17 => 09:00, 17:00, 14:00, 16:00, 09:00, 17:00
    10 to 6 pm => 10:00, 17:50, 18:00
    at 7 dollars, after 3 days, to one and all =>
    """),
)
def test_times(text, times):
    assert [f"{mention.value:%H:%M}" for mention in find_times(text)] == times


@pytest.mark.parametrize(
    ("text", "moments"),
    cases("""
    tomorrow at 9 pm => 03-05T21:00
    Monday 9am to Tuesday 5pm => 03-09T09:00, 03-10T17:00
    9am on 7 March => 03-07T09:00
    2026-03-05T10:15:00+01:00 => 03-05T10:15
    We meet on Friday. It starts at 3pm. => 03-06T15:00
    Call at 3pm. Friday is a holiday. => 03-04T15:00, 03-06T00:00
    """),
)
def test_datetimes(text, moments):
    assert [f"{m.value:%m-%dT%H:%M}" for m in find_datetimes(text, WEDNESDAY)] == moments


PARTS = (
    "0|1|5|12|24|31|59|000|2024|9999|1/2|½|e99|,|.|:|-|/|'| | | |\u00a0|\n|$|k|m|h|T|P|st|pm|a "
    "|half |and |to |past |point |one |twenty |hundred |million |hours |days |year |month |ago "
    "|in |at |from |since |next |last |end of |Friday |May |feb |first |noon |night |was |\u017f"
)


@given(st.lists(st.sampled_from(PARTS.split("|")), max_size=14).map("".join), st.dates())
def test_any_text_on_any_day_gives_mentions_that_lie_in_it(text, today):
    mentions = [
        *find_numbers(text, "m"),
        *find_durations(text),
        *find_datetimes(text, DateContext(today)),
    ]
    for mention in mentions:
        for start, end in [(mention.start, mention.end), *mention.alias_spans]:
            assert 0 <= start < end <= len(text)
