"""Rewrites a state's numbers and dates into the English and the digits that the rules read.

There are two translations: one for numbers, and one for dates and times. text2num and cn2an read
the numbers that are in words.
"""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

import text_to_num

from systemone.protocol.fields import Span
from systemone.tasks.extract.mentions import glossaries
from systemone.tasks.extract.mentions.base import MONTHS, WEEKDAYS, one_of, position, word_list
from systemone.tasks.extract.mentions.locales import SCALE_NAMES, Locale, Rewrite, rewrites


class Translation:
    def __init__(self, text: str, sources: tuple[Sequence[int], Sequence[int]] | None = None):
        self.text = text
        # For each character, the start and the end of the source's words that it stands for.
        self._starts, self._ends = sources or (range(len(text)), range(1, len(text) + 1))

    def source_span(self, start: int, end: int) -> Span:
        return self._starts[start], self._ends[end - 1]

    def rewritten(self, rewrites: Iterable[Rewrite]) -> "Translation":
        """Applies the rewrites one after the other."""
        result = self
        for regex, new in rewrites:
            result = result.edited(
                (*match.span(), match.expand(new) if isinstance(new, str) else new(match))
                for match in regex.finditer(result.text)
            )
        return result

    def edited(self, edits: Iterable[tuple[int, int, str]]) -> "Translation":
        """Each edit has a span and its new text. They are in order, and none is empty."""
        parts: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        done = 0
        for start, end, new in edits:
            first, last = self.source_span(start, end)
            parts += [self.text[done:start], new]
            starts += [*self._starts[done:start], *[first] * len(new)]
            ends += [*self._ends[done:start], *[last] * len(new)]
            done = end
        if not parts:
            return self
        sources = [*starts, *self._starts[done:]], [*ends, *self._ends[done:]]
        return Translation("".join(parts) + self.text[done:], sources)


_HAN = re.compile("[\u4e00-\u9fff]")
_MONTH = f"(?P<month>{one_of(name[:3] for name in MONTHS)})"
_WEEKDAY = f"(?:{one_of(name[:3] for name in WEEKDAYS)},? )?"
_CLOCK = r"(?P<clock>\d\d:\d\d:\d\d)(?:[.,]\d{1,9})?"
_OFFSET = r"(?: ?[-+]\d\d:?\d\d)?"


def _iso_timestamp(match: re.Match[str]) -> str:
    month = match["month"] if match["month"].isdigit() else position(match["month"], MONTHS) + 1
    clock = re.sub(r"(\d\d):?(\d\d):?", r"\1:\2:", match["clock"], count=1)
    zone = match.groupdict().get("inner_zone") or match["zone"] or ""
    return f"{match['year']}-{month:0>2}-{match['day']:0>2}T{clock}{zone}"


_TIMESTAMPS = rewrites(
    dict.fromkeys(
        [
            # C's asctime, as git and date(1) print it.
            rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?) {_CLOCK}"
            rf"(?P<inner_zone>(?: [a-z]{{3,5}})?{_OFFSET}) (?P<year>\d{{4}})(?P<zone>{_OFFSET})",
            # Web servers' logs and the headers of mail.
            rf"{_WEEKDAY}(?P<day>\d\d?)(?:[-/]| ){_MONTH}(?:[-/]| )(?P<year>\d{{4}})(?::| ){_CLOCK}"
            rf"(?! ?[ap]\.?m)(?P<zone>{_OFFSET})",
            # iCalendar and the names of files.
            r"(?P<year>[12]\d{3})(?P<month>[01]\d)(?P<day>[0-3]\d)[-T_](?P<clock>\d{6})(?P<zone>Z)?",
            # SQL and Exif.
            rf"(?P<year>\d{{4}})[-:](?P<month>\d\d)[-:](?P<day>\d\d)(?:_| ){_CLOCK}"
            rf"(?! ?[ap]\.?m)(?P<zone>Z|[-+]\d\d:?\d\d(?!:))?",
        ],
        _iso_timestamp,
    )
    | {r"(\d\d?) oh? (\d)": r"\1:0\2"}
)

# Other languages say `cent euros` for a hundred of them.
_BARE_SCALE = rewrites(
    {r"(?<![\da][-\s])(?<!(?:red|and|ion|ter)\s)(?:hundred|thousand|million)": r"1 \g<0>"}
)


def translate_numbers(text: str, locale: Locale) -> Translation:
    """Chinese needs no locale, since no other language could be mistaken for it."""
    text = re.sub(r"(?![0-9])\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
    result = Translation(text).rewritten([*locale.digits, *locale.names])
    if _HAN.search(text):
        result = result.rewritten(glossaries.CHINESE_WEEKDAY_NAMES)
        result = result.edited(_chinese_numbers(result.text)).rewritten(glossaries.CHINESE_AMOUNTS)
    language = locale.language if locale.language in LANGUAGES else "en"
    result = result.edited(_spelled_numbers(result.text, language))
    result = result.rewritten([*_glossary(locale.language)[0], *locale.quantities])
    return result if language == "en" else result.rewritten(_BARE_SCALE)


def translate_dates(numbers: Translation, locale: Locale) -> Translation:
    result = numbers.rewritten(_TIMESTAMPS)
    if _HAN.search(result.text):
        result = result.rewritten(glossaries.CHINESE_DATES)
    # Without its language's words for `next` and `last`, a weekday would be misread.
    if dates := _glossary(locale.language)[1]:
        result = result.rewritten([*locale.weekdays, *dates])
    return result


@functools.cache
def _glossary(language: str) -> tuple[list[Rewrite], list[Rewrite]]:
    amounts, dates = (it.get(language, {}) for it in (glossaries.AMOUNTS, glossaries.DATES))
    return rewrites(amounts), rewrites(dates)


# Numbers in words.
LANGUAGES = word_list("da de en es fr it nl pt")
# A number that is this one word is more often an article. The rules read `a` only before a unit.
ARTICLES = set(word_list("ein eine un une una uno um uma een en et"))

_TOKEN = re.compile(r"[^\W\d_]{1,64}(?:-[^\W\d_]{1,64}){0,8}|\d+|\s+|.")
_MONTH_NAME = one_of([*MONTHS, *(name[:3] for name in MONTHS)])
_BEFORE_A_DAY = re.compile(rf"\b{_MONTH_NAME}\.? (?:the )?\Z", re.IGNORECASE)
_AFTER_A_DAY = re.compile(
    rf" (?:of |de )?(?:{_MONTH_NAME}|(?:next|this|last) month)\b", re.IGNORECASE
)
_BEFORE_A_SCALE = re.compile(r"(?:\d|\b(?:a|half|quarter)|[½¼¾])[\s-]{0,3}\Z", re.IGNORECASE)
_WINDOW = 24

_DIGIT = "〇零一二两兩三四五六七八九壹贰叁肆伍陆柒捌玖"
_NUMERAL = f"[{_DIGIT}十百千万萬亿億拾佰仟廿]"
_CHINESE = re.compile(
    rf"(?<![\d.,])(?:\d{{1,12}}(?:\.\d{{1,6}})?(?=[十百千万萬亿億])|负?[{_DIGIT}十拾廿])"
    rf"(?:{_NUMERAL}|(?<=[百千万萬亿億])\d{{1,4}}|(?<=\d)\d){{0,32}}"
    rf"(?:点[{_DIGIT}]{{1,6}}(?![{_DIGIT}十分刻])[万亿]?)?"
)
# One numeral is also a part of many words, such as 一起. It is a number before one of these.
_MEASURE = re.compile(
    "[个個元块塊毛角分件天日号號月年周週点點时時小秒刻次人位张台本只岁斤米公克折到至星]"
)


class _NumberWord:
    """The protocol of `text_to_num.find_numbers`."""

    def __init__(self, match: re.Match[str]) -> None:
        self.match = match

    def text(self) -> str:
        # No number runs over a line break or a table's columns.
        return "," if self.match[0].isspace() and self.match[0] != " " else self.match[0]

    def nt_separated(self, previous: "_NumberWord") -> bool:
        return False

    def not_a_number_part(self) -> bool:
        """`a twenty second pause` has no ordinal, and `o'clock` no zero."""
        is_day = _AFTER_A_DAY.match(self.match.string, self.match.end())
        return self.match[0].lower() in ("second", "seconds", "o") and not is_day


def _spelled_numbers(text: str, language: str) -> Iterator[tuple[int, int, str]]:
    """Edits for `Translation.edited`. A round number keeps its scale, as in `3 million`."""
    tokens = [_NumberWord(match) for match in _TOKEN.finditer(text)]
    for found in text_to_num.find_numbers(tokens, language, 0):
        start, end = tokens[found.start].match.start(), tokens[found.end - 1].match.end()
        before = text[max(0, start - _WINDOW) : start]
        is_one_word = found.end - found.start == 1
        if found.is_ordinal:
            if _BEFORE_A_DAY.search(before) or _AFTER_A_DAY.match(text, end):
                yield start, end, f"{found.value:.0f}th"
        elif text[start:end].lower() in ARTICLES:
            yield start, end, "a"
        elif found.value in SCALE_NAMES and (is_one_word or _BEFORE_A_SCALE.search(before)):
            yield start, end, SCALE_NAMES[found.value]
        else:
            yield start, end, _with_scale(found.text.replace(",", "."), found.value)


def _chinese_numbers(text: str) -> Iterator[tuple[int, int, str]]:
    for match in _CHINESE.finditer(text):
        import cn2an  # slow to import, and few states need it

        words = match[0].translate(str.maketrans("萬億", "万亿"))
        if len(words) == 1 and not _MEASURE.match(text, match.end()):
            continue
        # The rules read one scale at the end, which a range shares: 三到五万.
        scale = words[-1] if re.fullmatch("[^万亿]+[万亿]", words) else ""
        with contextlib.suppress(ValueError, LookupError, TypeError):
            value = cn2an.cn2an(words.removesuffix(scale), "smart")
            yield *match.span(), f"{Decimal(str(value)):.6f}".rstrip("0").rstrip(".") + scale


def _with_scale(digits: str, value: float) -> str:
    for scale, name in SCALE_NAMES.items():
        if " " not in name and 0 < value < min(1000, scale) * scale and value % scale == 0:
            return f"{value // scale:.0f} {name}"
    return digits
