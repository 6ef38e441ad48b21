"""What CLDR knows of a locale: its separators, its order of dates, and its names for things."""

import functools
import re
from collections.abc import Callable
from typing import TypeAlias

import babel
from babel.numbers import format_compact_decimal, get_decimal_symbol, get_group_symbol
from babel.units import format_unit
from msgspec import Struct

from systemone.protocol.errors import invalid, shorten
from systemone.tasks.extract.mentions.base import GROUPS, MONTHS, WEEKDAYS, one_of

# A template as for `re.sub`, or a function of the match.
Replacement: TypeAlias = str | Callable[[re.Match[str]], str]
Rewrite: TypeAlias = tuple[re.Pattern[str], Replacement]

SCALE_NAMES = {10**12: "trillion", 10**9: "billion", 10**6: "million", 10**5: "hundred thousand"}
SCALE_NAMES |= {10**3: "thousand", 10**2: "hundred"}
# These write their months as numbers, and put no spaces around a word.
UNSPACED_LANGUAGES = ("zh", "yue", "ja", "ko")
UNITS = {
    "duration": ("second", "minute", "hour", "day", "week", "month", "year"),
    "length": ("centimeter", "meter", "kilometer"),
    "mass": ("gram", "kilogram"),
    "volume": ("liter",),
}
# Counts that show a noun's plural forms.
_COUNTS = (1, 2, 5)


class Locale(Struct, frozen=True):
    language: str = "en"
    # `dmy`, `mdy` or `ymd`. None without a locale, and then the state must show its conventions.
    date_order: str | None = None
    # Each turns the locale's digits or words into English ones. The first two apply before
    # number words are read, and the others after.
    digits: list[Rewrite] = []
    names: list[Rewrite] = []
    quantities: list[Rewrite] = []
    weekdays: list[Rewrite] = []


def rewrites(table: dict[str, Replacement], *, whole_words: bool = True) -> list[Rewrite]:
    """Compiles a table of patterns, which match in any case. A space stands for any one blank."""
    around = r"(?<!\w)(?:{})(?!\w)" if whole_words else "{}"
    return [
        (re.compile(around.format(source.replace(" ", r"[^\S\n]")), re.IGNORECASE), new)
        for source, new in table.items()
    ]


@functools.lru_cache(64)
def load_locale(name: str | None) -> Locale:
    if name is None:
        return Locale()
    try:
        cldr = babel.Locale.parse(name.replace("-", "_"))
    except (ValueError, babel.UnknownLocaleError) as error:
        problem = f"`{shorten(name)}` is unknown; give a language tag, such as de, es-MX or zh"
        raise invalid("options.locale", problem) from error
    letters = re.findall("[dmy]", cldr.date_formats["short"].pattern.lower())
    order, digits = "".join(dict.fromkeys(letters)), _digits(cldr)
    if cldr.language in ("en", *UNSPACED_LANGUAGES):
        return Locale(cldr.language, order, digits)
    weekdays = {name: WEEKDAYS[day] for day, name in cldr.days["format"]["wide"].items()}
    scales = _scales(cldr)
    # A French `billion` must be translated before a `milliard` becomes an English one.
    false_friends = {name: scales.pop(name) for name in [*scales] if name.startswith("billion")}
    names = _months(cldr) + _words(false_friends)
    quantities = _words(scales, r"(?<=[\da]\s)") + _words(_units(cldr))
    return Locale(cldr.language, order, digits, names, quantities, _words(weekdays))


def _digits(cldr: babel.Locale) -> list[Rewrite]:
    """With a decimal comma, `1.250` is above a thousand and `1,250` is below two."""
    if get_decimal_symbol(cldr) != ",":
        return []
    group = r"[.\x20]" if get_group_symbol(cldr).isspace() else r"\."
    number = rf"[1-9]\d{{0,2}}(?:(?:{group}|[\u00a0\u202f])\d{{3}}){GROUPS}(?:,\d+)?|\d+,\d+"
    regex = re.compile(rf"(?<!\d)(?<!\d[.,])(?:{number})(?![.,]?\d)")
    return [(regex, lambda match: re.sub(r"[.\s]", "", match[0]).replace(",", "."))]


def _months(cldr: babel.Locale) -> list[Rewrite]:
    def names(width: str) -> dict[str, str]:
        forms = (cldr.months[context][width] for context in ("format", "stand-alone"))
        return {name: MONTHS[month - 1] for form in forms for month, name in form.items()}

    # An abbreviation may be another word, such as `sept` or `mar`, unless it follows a day.
    after_a_day = r"(?:(?<=\d[-/\s])|(?<=\d\.\s)|(?<=\d\sde\s)|(?<=\der\s))"
    return _words(names("wide")) + _words(names("abbreviated"), after_a_day, r"\.?")


def _scales(cldr: babel.Locale) -> dict[str, str]:
    scales: dict[str, str] = {}
    for scale in (10**3, 10**6, 10**9, 10**12):
        for count in _COUNTS:
            for length in ("short", "long"):
                text = format_compact_decimal(count * scale, format_type=length, locale=cldr)
                if (match := re.fullmatch(rf"{count}\s*(\D+)", text)) and len(match[1]) > 1:
                    scales[match[1].lower()] = SCALE_NAMES[scale]
    return scales


def _units(cldr: babel.Locale) -> dict[str, str]:
    return {
        format_unit(count, f"{kind}-{unit}", locale=cldr).replace(str(count), "").strip(): unit
        for kind, names in UNITS.items()
        for unit in names
        for count in _COUNTS
    }


def _words(english: dict[str, str], before: str = "", after: str = "") -> list[Rewrite]:
    """An abbreviation may go without its point."""
    table = {" ".join(word.lower().split()).rstrip("."): it for word, it in english.items()}
    words = one_of(re.escape(word).replace("\\ ", " ") for word in table if word)

    def translate(match: re.Match[str]) -> str:
        return table.get(" ".join(match[0].lower().split()).rstrip("."), match[0])

    return rewrites({before + words + after: translate}) if any(table) else []
