"""Times of day, alone or with a day, and their zones: `quarter to six`, `tomorrow at 9 pm CET`."""

import bisect
import itertools
import re
from datetime import date, datetime, time

from babel.core import get_global
from msgspec.structs import replace

from systemone.tasks.extract.mentions.base import (
    UNIT,
    Mention,
    drop_overlaps,
    mention_span,
    normalize,
    one_of,
    pattern,
    word_list,
)
from systemone.tasks.extract.mentions.dates import find_dates
from systemone.tasks.extract.mentions.relative_days import DateContext, with_time_offset

NAMED_HOURS = {"noon": 12, "midday": 12, "midnight": 0}
NAMED_MINUTES = {"quarter": 15, "half": 30}
# The abbreviations that mean one offset from UTC.
ZONE_OFFSETS = {
    name: offset
    for offset, *names in map(
        str.split,
        (
            *("+00:00 Z UTC GMT WET", "+01:00 CET MEZ WAT", "+02:00 CEST MESZ EET SAST"),
            *("+03:00 EEST MSK", "+05:00 PKT", "+07:00 WIB", "+08:00 HKT SGT AWST PHT"),
            *("+09:00 JST KST", "+09:30 ACST", "+10:00 AEST", "+10:30 ACDT", "+11:00 AEDT"),
            *("+12:00 NZST", "+13:00 NZDT", "-03:00 BRT", "-04:00 EDT", "-05:00 EST CDT"),
            *("-06:00 MDT", "-07:00 MST PDT", "-08:00 PST AKDT", "-09:00 AKST", "-10:00 HST"),
        ),
    )
    for name in names
}
# A day and a time further apart than this are selected by the words of either alone.
MAX_CHARACTERS_BETWEEN = 24

_ANY_HOUR = rf"(?:2[0-4]|[01]?\d|{one_of(NAMED_HOURS)})"
_HOUR = f"(?P<hour>{_ANY_HOUR})"
_MINUTE = r"(?P<minute>[0-5]\d)"
_SECOND = r"(?::(?P<second>[0-5]\d)(?:\.\d{1,9})?)?"
_CLOCK = rf"{_HOUR}(?:(?:[:.h]| ){_MINUTE})?"
_MERIDIEM = r"(?P<half>[ap]\.m\.?|[ap]m)"
_PART = "morning|afternoon|evening|night"
_HALF_OF_DAY = (
    rf"(?: ?{_MERIDIEM}| (?:in the |at )?(?P<part>{_PART})"
    rf"|(?= (?:to|(?:this|last|tomorrow|yesterday) )(?P<later>{_PART})))"
)
_O_CLOCK = r"(?:ish| o['\u2019]? ?clock)"
_PAST_OR_TO = (
    r"(?P<offset>[1-5]?\d|(?:a )?quarter|half)"
    rf"(?: (?:minute|min)s?)? (?P<way>past|after|to) {_HOUR}(?![:.]\d)"
)
_UP_TO = r"(?: ?[-\u2013] ?| (?:to|and|till|until) )"
_LEAD = one_of(word_list("at by from till until before after around about between than"))
_NO_QUANTITY = rf"(?![-/.,:]\d| ?(?:{UNIT}\b|[%$£€]))"
# Where two match the same words, the first counts.
_RULES = [
    pattern(source)
    for source in (
        rf"(?:to)?(?P<part>{_PART}),? (?:{_LEAD} )(?P<own>{_CLOCK}){_NO_QUANTITY}",
        rf"(?<![-:/.])(?P<own>{_CLOCK})(?={_UP_TO}(?P<last>\d\d?)(?::\d\d)? ?{_MERIDIEM}(?![a-z]))",
        rf"(?<![:+]){_HOUR}:{_MINUTE}{_SECOND}(?:{_HALF_OF_DAY}|Z)?",
        rf"(?P<iso>\d{{4}}-\d\d-\d\dT)(?P<hour>[0-2]\d):{_MINUTE}{_SECOND}Z?",
        rf"{_CLOCK}{_O_CLOCK}?{_HALF_OF_DAY}",
        rf"{_HOUR}(?:{_O_CLOCK}|h{_MINUTE})",
        rf"{_PAST_OR_TO}{_HALF_OF_DAY}?",
        rf"(?:12 )?(?P<hour>{one_of(NAMED_HOURS)})",
        rf"{_LEAD} (?P<own>{_CLOCK})(?:{_NO_QUANTITY}|(?=-\d\d?\b(?![-/.]\d)))",
        rf"(?:from|between) {_ANY_HOUR}(?::\d\d)?(?: ?[ap]m)?{_UP_TO}"
        rf"(?P<own>{_CLOCK}){_NO_QUANTITY}",
    )
]

# These mean several offsets, or one that changes with the season, so they are given as they are.
_ZONE_NAME = (
    r"(?-i:AST|BST|CST|GST|IST|ET|CT|MT|PT|(?:Eastern|Pacific)(?!\x20[A-Zt])"
    r"|(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)(?:/[A-Z][\w-]+){1,2}"
    r"|(?P<place>[A-Z][a-z]+(?:\x20[A-Z][a-z]+){0,2}?)\x20[Tt]ime)"
)
# Words of the names of zones, beside those of their cities.
_ZONE_WORDS = set(
    word_list("Standard Daylight Summer Mean Eastern Central Mountain Pacific Beijing")
)
_ZONE = (
    r"(?:,?\x20)?(?P<open>\()?(?:(?:(?:utc|gmt)\x20?|{})(?P<sign>[-+\u2212])"
    r"(?P<hours>1[0-4]|0?\d)(?::?(?P<minutes>00|30|45))?(?![:.]\d)"
    rf"|(?P<fixed>utc|gmt|(?-i:{one_of(ZONE_OFFSETS)}))|(?P<name>{_ZONE_NAME}))"
    r"(?(open)\))(?![a-z\d])"
)
# After a time without seconds, `-10:00` is more often the end of a range than an offset.
_ZONE_OF_TIMESTAMP, _ZONE_OF_TIME = (
    pattern(_ZONE.replace("{}", bare_offset, 1), whole_words=False)
    for bare_offset in (r"(?=.\d\d)", r"(?=[+\u2212]\d\d:\d\d|.\d{4}|(?<=\x20)-0\d:\d\d)")
)
_END_OF_RANGE = pattern(_UP_TO, whole_words=False)


def find_times(text: str) -> list[Mention[time]]:
    return [with_time_offset(text, mention) for mention in _plain_times(text)]


def _plain_times(text: str) -> list[Mention[time]]:
    """`10 to 6 pm` is one time or two, so all three are given."""
    certain: list[Mention[time]] = []
    doubtful: list[Mention[time]] = []
    for match in (match for regex in _RULES for match in regex.finditer(text)):
        mention = _with_zone(match, Mention(*mention_span(match), _time(match)))
        offset = match["offset"] if normalize(match.groupdict().get("way")) == "to" else ""
        if not offset.isdigit():
            certain.append(mention)
        elif int(offset) % 5 == 0:
            (doubtful if int(offset) <= 12 else certain).append(mention)
    certain = drop_overlaps(certain)
    for index, (first, last) in enumerate(itertools.pairwise(certain)):  # `9-5pm EST`
        if not first.time_zone and _END_OF_RANGE.fullmatch(text, first.end, last.start):
            certain[index] = replace(first, time_zone=last.time_zone)
    return sorted(certain + doubtful, key=lambda mention: mention.start)


def _with_zone(match: re.Match[str], mention: Mention[time]) -> Mention[time]:
    if match[0][-1] in "Zz":
        return replace(mention, time_zone=ZONE_OFFSETS["Z"])
    is_timestamp = any(map(match.groupdict().get, ("second", "iso")))
    regex = _ZONE_OF_TIMESTAMP if is_timestamp else _ZONE_OF_TIME
    found = regex.match(match.string, mention.end)
    if not found or not (zone := _zone(found)):
        return mention
    span = mention.start, mention.end
    return replace(mention, end=found.end(), alias_spans=(span,), time_zone=zone)


def _zone(match: re.Match[str]) -> str | None:
    if (place := match["place"]) and _ZONE_WORDS.isdisjoint(place.split()):
        city = f"/{place.replace(' ', '_')}"
        if not any(name.endswith(city) for name in get_global("zone_territories")):  # `End Time`
            return None
    if match["sign"]:
        offset = f"{match['hours']:0>2}:{match['minutes'] or '00'}"
        return ("+" if match["sign"] == "+" or offset == "00:00" else "-") + offset
    return match["name"] or ZONE_OFFSETS[match["fixed"].upper()]


def find_datetimes(text: str, context: DateContext) -> list[Mention[datetime]]:
    """A time is on the nearer day of its sentence, else on the last one named, else today.

    A day without a time begins at midnight.
    """
    days, found = find_dates(text, context), []
    starts = [day.start for day in days]
    untimed = set(days)
    for hour in _plain_times(text):
        index = bisect.bisect_right(starts, hour.start)
        day = days[index - 1] if index else None
        if index < len(days) and _gap(text, days[index], hour) < _gap(text, day, hour):
            day = days[index]
        untimed -= {day}
        # `3pm on 5 March EST`
        if day and 0 <= day.start - hour.end <= MAX_CHARACTERS_BETWEEN and not hour.time_zone:
            zone = _ZONE_OF_TIME.match(text, day.end)
            hour = replace(hour, time_zone=zone and _zone(zone))
        found.append(_combine(day or Mention(hour.start, hour.end, context.today), hour))
    found += [_combine(day, Mention(day.start, day.end, time())) for day in untimed]
    return sorted((with_time_offset(text, it) for it in found), key=lambda it: it.start)


def _combine(day: Mention[date], hour: Mention[time]) -> Mention[datetime]:
    start, end = min(day.start, hour.start), max(day.end, hour.end)
    if max(day.start, hour.start) - min(day.end, hour.end) > MAX_CHARACTERS_BETWEEN:
        start, end = hour.start, hour.end
    alias_spans = ((day.start, day.end), (hour.start, hour.end), *hour.alias_spans)
    alternative = datetime.combine(day.alternative, hour.value) if day.alternative else None
    moment = datetime.combine(day.value, hour.value)
    return Mention(start, end, moment, alias_spans, alternative, day.partial, None, hour.time_zone)


def _gap(text: str, day: Mention[date] | None, hour: Mention[time]) -> int:
    """The characters between the two, if they are in one sentence; else more than any."""
    if day is None:
        return len(text)
    start, end = min(day.end, hour.end), max(day.start, hour.start)
    apart = end - start > 5 * MAX_CHARACTERS_BETWEEN or re.search(r"[.?!;]\s", text[start:end])
    return len(text) if apart else end - start


def _time(match: re.Match[str]) -> time:
    parts = {name: normalize(word) for name, word in match.groupdict().items() if word}
    word = parts["hour"]
    hour = NAMED_HOURS[word] if word in NAMED_HOURS else int(word)
    half = parts.get("half") or parts.get("part") or parts.get("later")
    if half and hour <= 12 and word not in NAMED_HOURS:
        early = half[0] == "m" or half[:2] in ("am", "a.") or (half == "night" and hour % 12 < 6)
        # `9-5pm` begins in the other half of the day.
        early ^= hour % 12 > int(parts.get("last", hour)) % 12
        hour = hour % 12 + (0 if early else 12)
    minutes = 60 * hour + int(parts.get("minute", 0))
    if offset := parts.get("offset"):
        amount = NAMED_MINUTES.get(offset.split()[-1]) or int(offset)
        minutes += -amount if parts["way"] == "to" else amount
    return time(minutes // 60 % 24, minutes % 60, int(parts.get("second", 0)))
