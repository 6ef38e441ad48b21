"""Times of day, alone or with a day: `14:30`, `quarter to six`, `tomorrow at 9 pm`."""

import bisect
import re
from datetime import date, datetime, time

from systemone.extraction.mentions.base import Mention, longest, one_of, pattern
from systemone.extraction.mentions.dates import find_dates
from systemone.extraction.mentions.numbers import SMALL, count
from systemone.extraction.mentions.units import UNIT

NAMED_HOURS = {"noon": 12, "midday": 12, "midnight": 0}
NAMED_MINUTES = {"quarter": 15, "half": 30}
# A day and a time further apart than this are two mentions.
MOST_CHARACTERS_BETWEEN = 24

_HOUR = rf"(?P<hour>2[0-4]|[01]?\d|{one_of([*list(SMALL)[1:13], *NAMED_HOURS])})"
_HALF_OF_DAY = (
    r"(?: ?(?P<half>[ap]\.m\.?|[ap]m)"
    r"| (?:in the |at )?(?P<part>morning|afternoon|evening|night)|(?= (?P<later>tonight)))"
)
_PAST_OR_TO = (
    r"(?P<offset>[1-5]?\d|(?:a )?quarter|half|five|ten|twenty(?:(?:-| )five)?)(?: minutes?)?"
    rf" (?P<way>past|after|to) {_HOUR}(?![:.]\d)"
)
_LEADS = [
    "at",
    "by",
    "from",
    "to",
    "till",
    "until",
    "before",
    "after",
    "around",
    "about",
    "between",
    "and",
    "than",
]
_AFTER_A_LEAD = "(?:" + "|".join(rf"(?<=\b{word}\s)" for word in _LEADS) + ")"
_RULES = [
    pattern(source)
    for source in (
        rf"(?<![:+]){_HOUR}:(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?{_HALF_OF_DAY}?",
        r"\d{4}-\d\d-\d\dT(?P<hour>[0-2]\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?"
        r"(?:\.\d{1,9})?(?:Z|[-+]\d\d:?\d\d)?",
        rf"{_HOUR}(?:(?:[.h]| )(?P<minute>[0-5]\d))?(?:ish| o['\u2019]? ?clock)?{_HALF_OF_DAY}",
        rf"{_HOUR}(?:ish| o['\u2019]? ?clock)",
        rf"{_PAST_OR_TO}{_HALF_OF_DAY}?",
        rf"(?:12 )?(?P<hour>{one_of(NAMED_HOURS)})",
        rf"{_AFTER_A_LEAD}{_HOUR}(?:(?:h| )(?P<minute>[0-5]\d))?"
        rf"(?![-/.,:]\d| ?(?:{UNIT}\b|[%$£€]))",
    )
]
_BEGINS_RANGE = re.compile(r"\bfrom\s$", re.IGNORECASE)
_ENDS_RANGE = pattern("to|till|until|on|onwards")


def find_times(text: str) -> list[Mention[time]]:
    return longest(
        Mention(*match.span(), _time(match))
        for regex in _RULES
        for match in regex.finditer(text)
        if not _is_range(match)
    )


def find_datetimes(text: str, today: date) -> list[Mention[datetime]]:
    """A time belongs to the day beside it, or else to today. A day alone begins at midnight."""
    days, found = find_dates(text, today), []
    starts = [day.start for day in days]
    for hour in find_times(text):
        index = bisect.bisect_right(starts, hour.start)
        beside = [(_gap(text, day, hour), day) for day in days[max(0, index - 1) : index + 1]]
        gap, day = min(beside, key=lambda pair: pair[0], default=(0, None))
        if day is None or gap > MOST_CHARACTERS_BETWEEN:
            found.append(Mention(hour.start, hour.end, datetime.combine(today, hour.value)))
        else:
            start, end = min(day.start, hour.start), max(day.end, hour.end)
            others = ((day.start, day.end), (hour.start, hour.end))
            found.append(Mention(start, end, datetime.combine(day.value, hour.value), others))
    timed = {mention.others[0] for mention in found if mention.others}
    found += [
        Mention(day.start, day.end, datetime.combine(day.value, time()))
        for day in days
        if (day.start, day.end) not in timed
    ]
    return sorted(found, key=lambda mention: mention.start)


def _gap(text: str, day: Mention[date], hour: Mention[time]) -> int:
    start, end = min(day.end, hour.end), max(day.start, hour.start)
    apart = end - start > MOST_CHARACTERS_BETWEEN or re.search(r"[.?!;]\s", text[start:end])
    return MOST_CHARACTERS_BETWEEN + 1 if apart else end - start


def _is_range(match: re.Match[str]) -> bool:
    """`from 9 to 5` is two times, and `9 to 5` is no way to say 4:51; `from 5 to 7 until 8` is."""
    if (match.groupdict().get("way") or "").lower() != "to" or not match["offset"].isdigit():
        return False
    text, (start, end) = match.string, match.span()
    begun = _BEGINS_RANGE.search(text, max(0, start - 5), start)
    return int(match["offset"]) % 5 > 0 or bool(begun and not _ENDS_RANGE.match(text, end + 1))


def _time(match: re.Match[str]) -> time:
    parts = {name: word.lower() for name, word in match.groupdict().items() if word}
    word = parts["hour"]
    hour = NAMED_HOURS[word] if word in NAMED_HOURS else int(count(word))
    half = parts.get("half") or parts.get("part") or parts.get("later", "").removeprefix("to")
    if half and hour <= 12 and word not in NAMED_HOURS:
        early = half[0] == "m" or half[:2] in ("am", "a.") or (half == "night" and hour % 12 < 6)
        hour = hour % 12 + (0 if early else 12)
    minutes = 60 * hour + int(parts.get("minute", 0))
    if offset := parts.get("offset"):
        amount = NAMED_MINUTES.get(offset.split()[-1]) or int(count(offset))
        minutes += -amount if parts["way"] == "to" else amount
    return time(minutes // 60 % 24, minutes % 60, int(parts.get("second", 0)))
