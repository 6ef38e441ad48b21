from datetime import date
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from systemone.tasks.extract.mentions.finder import MentionFinder
from systemone.tasks.extract.mentions.locales import load_locale
from systemone.tasks.extract.mentions.relative_days import DateContext

WEDNESDAY = date(2026, 3, 4)
KINDS = ("number", "duration", "date", "time", "datetime")


def find(kind, text, *, locale=None, unit=None, question="", today=WEDNESDAY):
    return MentionFinder(text, load_locale(locale)).find(
        kind, DateContext.of(today, question), unit
    )


def lines_of(name):
    lines = Path(__file__).with_name(name).read_text().splitlines()[1:]
    return [[part.strip() for part in line.split("|")] for line in lines]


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
    assert [mention.value for mention in find("number", text)] == [*map(Fraction, values)]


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
    assert [mention.value for mention in find("number", text, unit=unit)] == [Fraction(value)]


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
    assert [mention.value / 60 for mention in find("duration", text)] == [*map(Fraction, minutes)]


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
    assert [str(mention.value) for mention in find("date", text)] == days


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
    first = find("date", f"03/05/2024{rest}")[0]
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
    assert [f"{mention.value:%H:%M}" for mention in find("time", text)] == times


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
    assert [f"{m.value:%m-%dT%H:%M}" for m in find("datetime", text)] == moments


def is_value(mention, written):
    value = mention.value
    return (
        float(value) == float(written)
        if isinstance(value, Fraction)
        else value.isoformat() == written
    )


@pytest.mark.parametrize(
    ("text", "zones"),
    cases("""
    09:00 +0900; 09:00 -0500; 09:00+05:30; 09:00 -03:00; 9:00Z => +09:00 -05:00 +05:30 -03:00 +00:00
    3pm EST; noon (CET); 9:30 UTC; 9 am GMT+2; 9:00 utc-3:30 => -05:00 +01:00 +00:00 +02:00 -03:30
    9am CST; 9am ET; 9:00 Europe/Berlin; 9:00 Eastern => CST ET Europe/Berlin Eastern
    2026-03-05T10:15-05:00; 2026-03-05T10:15:00.25+0100; 20260305T101500Z => -05:00 +01:00 +00:00
    2026-03-05 10:15:00+02; 10:15:00.5-10:00; [13/Aug/2019:09:41:07 +0200] => +02:00 -10:00 +02:00
    Tue Aug  6 09:41:07 PDT 2019; Tue Aug 13 09:41:07 2019 -0000 => -07:00 +00:00
    9-5pm PST; an hour before noon JST => -08:00 -08:00 +09:00
    09:00-10:00; 9:00 -10:00; 08:00:00-09:00:00 => None None None None None None
    06:10 +1; 9:00 est; 9:00 ESTIMATED; 9:00 +1 555 0100 => None None None None
    Start Time: 9:00 End Time: 10:00; 9:00 Lunch time => None None None
    """),
)
@pytest.mark.parametrize("kind", ["time", "datetime"])
def test_time_zones(kind, text, zones):
    assert [str(mention.time_zone) for mention in find(kind, text)] == zones


@pytest.mark.parametrize("zone", ["New York time", "Central European Summer Time", "Pacific Time"])
def test_a_zone_may_be_in_words_and_follow_the_day(zone):
    assert find("datetime", f"at 3pm on 5 March, {zone}")[0].time_zone == zone


def test_whole_phrases_are_understood():
    missed = [
        text
        for kind, locale, text, value in lines_of("phrases.txt")
        if not any(
            is_value(mention, value) and not mention.partial
            for mention in find(kind, text, locale=locale or None)
        )
    ]
    assert not missed


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *(
            ("number", text)
            for text in ("3 Millionen", "half of $200", "2^10", "5 foot 10", "$12xy")
        ),
        ("time", "a few minutes before 3pm"),
        ("datetime", "Tuesday August 13 09:41 2019"),
        *(
            ("date", text)
            for text in (
                "within 30 days of 10 March 2026",
                "a few days after 10 March 2026",
                "the week before 10 March 2026",
                "30 days after the invoice date of 10 March 2026",
                "30 Tage nach dem 10.03.2026",
                "a week and a half after 10 March 2026",
                "mid-March 2026",
                "the second week of May 2026",
                "the Friday before Christmas",
                "Friday of week 12",
                "Friday two weeks ago",
                "In 2019, on 5 March",
            )
        ),
    ],
)
def test_a_phrase_that_is_understood_in_part_says_so(kind, text):
    mentions = find(kind, text)
    assert mentions
    assert all(mention.partial for mention in mentions)


@pytest.mark.parametrize(
    ("text", "value", "alternative"),
    [
        ("Net result ($1,200.00)", 1200, -1200),
        ("Discount: - $5.00", 5, -5),
        ("Balance 415.00 CR", 415, -415),
        ("2.5B users", Fraction("2.5"), 2_500_000_000),
        ("Miete 1.250 €", 1250, Fraction("1.25")),
    ],
)
def test_a_number_may_read_two_ways(text, value, alternative):
    (mention,) = find("number", text)
    assert (mention.value, mention.alternative) == (value, alternative)


@pytest.mark.parametrize(
    ("text", "question", "found"),
    [
        ("Payable within 30 days", "What is the date of issue?", []),
        ("Payable within 30 days", "What is the due date?", [("2026-04-03", False)]),
        ("Due in 30 days", "What is the issue date?", [("2026-04-03", True)]),
        (
            "1 Feb 2026. Pay within 30 days",
            "By when?",
            [("2026-02-01", False), ("2026-04-03", True)],
        ),
    ],
)
def test_a_term_is_a_date_only_as_a_deadline_from_today(text, question, found):
    assert [(str(it.value), it.partial) for it in find("date", text, question=question)] == found


@pytest.mark.parametrize(
    ("kind", "locale", "text", "words"),
    [
        (
            "number",
            None,
            "It was a quarter of a million dollars, net.",
            "a quarter of a million dollars",
        ),
        ("number", "de", "Es sind zweihundertfünfzig Euro brutto.", "zweihundertfünfzig Euro"),
        ("date", "fr", "C'était il y a deux semaines, je crois.", "il y a deux semaines"),
        ("date", "zh", "合同签订于二〇二四年三月五日。", "二〇二四年三月五日"),
        ("datetime", None, "[13/Aug/2019:09:41:07 +0200] GET", "13/Aug/2019:09:41:07 +0200"),
    ],
)
def test_a_span_indexes_the_state_and_not_its_translation(kind, locale, text, words):
    (mention,) = find(kind, text, locale=locale)
    assert text[mention.start : mention.end] == words


PARTS = (
    "0|1|5|12|24|31|59|000|2024|9999|1/2|½|e99|,|.|:|-|/|'| | | |\u00a0|\n|$|k|m|h|T|P|st|pm|a "
    "|half |and |to |past |point |one |twenty |hundred |million |hours |days |year |month |ago "
    "|in |at |from |since |next |last |end of |Friday |May |feb |first |noon |night |was |\u017f"
    "|(|)|after |before |the |week |of |quarter |business |+|x10^|cents |vor |halb |Uhr |März |un "
    "|mille |de |y media |三|十|万|点|月|日|年|天|后|周|半|块|底|个"
)


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(PARTS.split("|")), max_size=14).map("".join),
    st.dates(),
    st.sampled_from([None, "de", "fr", "es", "zh"]),
)
def test_any_text_on_any_day_gives_mentions_that_lie_in_it(text, today, locale):
    for kind in KINDS:
        for mention in find(kind, text, locale=locale, unit="m", today=today):
            for start, end in [(mention.start, mention.end), *mention.alias_spans]:
                assert 0 <= start < end <= len(text)
