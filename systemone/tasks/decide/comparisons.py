"""Reads comparisons such as `error_rate is 20% or higher`, and evaluates them on a JSON state.

A text is cut into clauses, and a clause counts only if every word of it is understood. Whatever
could be read in two ways has a truth value only where both ways agree.
"""

import datetime
import functools
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import msgspec

from systemone.tasks.extract.mentions.base import UNIT, conversion, one_of
from systemone.tasks.extract.mentions.finder import MentionFinder
from systemone.tasks.extract.mentions.locales import Locale
from systemone.tasks.extract.mentions.relative_days import DateContext

Words: TypeAlias = tuple[str, ...]
Truth: TypeAlias = bool | None

MAX_CHARACTERS = 500
OPERATORS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "!=": operator.ne,
}
OPPOSITES = {">": "<=", "<=": ">", "<": ">=", ">=": "<", "=": "!=", "!=": "="}
MIRRORED = {">": "<", "<": ">", ">=": "<=", "<=": ">=", "=": "=", "!=": "!="}
_MORE = "(?:more|greater|higher|larger|bigger|later)"
_LESS = "(?:less|fewer|lower|smaller|earlier)"
# Before a value. With `~`, people disagree on whether the value itself is included.
PREFIXES = {
    ">=": rf">=|≥|=>|at least|minimum|(?:at|on) or (?:above|over|after)|{_MORE} than or equal to"
    rf"|equal to or (?:above|{_MORE} than)",
    "<=": rf"<=|≤|=<|at most|maximum|(?:at|on) or (?:below|under|before)|{_LESS} than or equal to"
    rf"|equal to or (?:below|{_LESS} than)|up to and including",
    "<=~": "up to",
    "!=": "!=|≠",
    ">": rf">|above|over|after|exceeds?|exceeding|{_MORE} than",
    "<": rf"<|below|under|before|{_LESS} than",
    "=": "==?|equals|equal to|equal|exactly",
}
SUFFIXES = {
    ">=": rf"(?:or|and) (?:{_MORE}|above|over|up|after)(?! than)(?! [$€£\d-])|\+",
    "<=": rf"(?:or|and) (?:{_LESS}|below|under|before)(?! than)(?! [$€£\d-])",
}
# A letter for each kind of token, so that a clause's grammar is a regular expression.
TOKENS = {
    "o": "|".join(PREFIXES.values()),
    "s": "|".join(SUFFIXES.values()),
    "b": "between|from",
    "t": "to|through|[-\u2013]",
    "i": r"\(?inclusive\)?",
    "n": "not|no|(?:is|does|are)n['\u2019]t",
    "&": "and|but|&&",
    "|": r"or|\|\|",
    ",": r"[,;:()\u2014]|[.?!](?!\w)|unless|except|if|when",
    "w": r"[\w.'\u2019]*\w|\S",
}
_TOKEN = re.compile(
    "|".join(rf"({source})(?<!\w(?=\w))" for source in TOKENS.values()), re.IGNORECASE
)
# A quick test, since most texts compare nothing.
ANY_OPERATOR = re.compile(
    r"[<>=≥≤≠]|\bis (not )?-?\d|\d%?\+|\d%? ?[-\u2013] ?\$?\d|\b(than|at (lea|mo)st|above|below"
    r"|over|under|after|before|exceed\w*|equals?|exactly|m(in|ax)imum|between|up to"
    r"|to [$€£-]?\d\w*|through"
    rf"|(or|and) ({_MORE}|{_LESS}|up))\b",
    re.IGNORECASE,
)
_CLAUSE = re.compile(
    r"(?P<chain>xow+ox)"
    r"|(?P<subject>w*)(?:(?P<prefix>n?o)(?:x|(?=w))|x(?P<suffix>w*s)|(?P<range>b?xw*tx)|(?P<bare>x))"
    r"(?P<rest>w*)i?"
)
FILLERS = {"the", "a", "an", "is", "are", "does", "do", "has", "have", "with", "of", "`"}
MONEY_NAMES = {"amount", "balance", "budget", "cost", "fee", "income", "price", "salary", "total"}
CURRENCIES = {"$": "usd", "dollars": "usd", "€": "eur", "euros": "eur", "£": "gbp"}
PERCENT = {"%", "percent", "percentage", "pct"}
_UNIT_IN_VALUE = re.compile(rf"[^\w\s.,'\u2212-]|(?<![a-z]){UNIT}$|[A-Z]{{3}}", re.ASCII)
_NUMBER = re.compile(r"-?\d{1,40}(\.\d{1,40})?(e[-+]?\d{1,2})?%?", re.IGNORECASE)


class Value(NamedTuple):
    # More than one where it is ambiguous, as `1.250` is.
    readings: tuple[Fraction, ...] | tuple[datetime.date]
    unit: Words = ()


class Bound(NamedTuple):
    operator: str
    # A value, or the name of another field.
    value: Value | Words


class Clause(NamedTuple):
    start: int
    end: int
    # What joins it to the clause before: `&`, `|`, `,` or nothing.
    joint: str
    # The words of a clause that is no comparison. Otherwise the field's name, if it gives one.
    subject: Words
    bounds: tuple[Bound, ...] = ()


class _Token(NamedTuple):
    kind: str
    start: int
    end: int
    value: Any


def words_of(name: str) -> Words:
    """`errorRate`, `error_rate` and `the error rate` are one name."""
    words = re.findall(r"[^\W_]+|[^\s_.`-]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return tuple(word for word in words if word not in FILLERS)


@functools.lru_cache(4_096)
def parse(text: str) -> tuple[Clause, ...]:
    """Empty for a text with no comparison."""
    if len(text) > MAX_CHARACTERS or not ANY_OPERATOR.search(text):
        return ()
    clauses: list[Clause] = []
    joint = ""
    for is_joint, group in itertools.groupby(_tokens(text), lambda token: token.kind in "&|,"):
        tokens = list(group)
        if is_joint:
            # `, and` is an `and`. `unless` and its like leave the whole text open.
            plain = all(token.kind != "," or len(token.value) == 1 for token in tokens)
            joint = tokens[-1].kind if plain else str(tokens[-1].value)
            continue
        subject, bounds = _clause(tokens, text)
        if bounds and not subject and clauses and clauses[-1].bounds and joint in "&|":
            subject = clauses[-1].subject
        clauses.append(Clause(tokens[0].start, tokens[-1].end, joint, subject, bounds))
    return tuple(clauses) if any(clause.bounds for clause in clauses) else ()


def _tokens(text: str) -> Iterator[_Token]:
    values, at, in_range = _values(text), 0, False
    while found := _TOKEN.search(text, at):
        if token := values.get(found.start()):
            yield token
            at = token.end
            continue
        kind, word = list(TOKENS)[(found.lastindex or 1) - 1], found[0].lower()
        value: Any = words_of(found[0]) if kind == "w" else word
        if kind in "os":
            table = PREFIXES if kind == "o" else SUFFIXES
            value = next(name for name, source in table.items() if re.fullmatch(source, word))
        if in_range and word == "and":
            kind = "t"
        in_range, at = word == "between" or (in_range and kind == "w"), found.end()
        if value:
            yield _Token(kind, found.start(), found.end(), value)


def _values(text: str) -> dict[int, _Token]:
    finder, context = MentionFinder(text, Locale()), DateContext(datetime.date(2000, 1, 1))
    values = {}
    for number in finder.find("number", context):
        if not number.partial:
            marks = _UNIT_IN_VALUE.findall(text[number.start : number.end])
            readings = (number.value, *filter(None, [number.alternative]))
            value = Value(readings, tuple(mark.lower() for mark in marks))
            values[number.start] = _Token("x", number.start, number.end, value)
    for date in finder.find("date", context):
        written = text[date.start : date.end]
        # A day, a month and a year, in an order that is not a matter of custom.
        is_whole = re.fullmatch(
            r"\d{4}-\d\d-\d\d|(\d\d?(\w\w)? (of )?[a-z]+|[a-z]+\.? \d\d?(\w\w)?),? \d{4}",
            written.lower().removeprefix("the "),
        )
        kind = "x" if is_whole else "?"
        values[date.start] = _Token(kind, date.start, date.end, Value((date.value,)))
    return values


def _clause(tokens: Sequence[_Token], text: str) -> tuple[Words, tuple[Bound, ...]]:
    def words(start: int, end: int) -> Words:
        return tuple(word for it in tokens[start:end] if it.kind == "w" for word in it.value)

    kinds = "".join(token.kind for token in tokens)
    if not (found := _CLAUSE.fullmatch(kinds)):
        return (), ()
    values = [token.value for token in tokens if token.kind == "x"]
    signs = [token.value for token in tokens if token.kind in "os"]
    if found["chain"]:
        lower = Bound(MIRRORED.get(signs[0], "?"), values[0])
        return words(0, len(tokens)), (lower, Bound(signs[1], values[1]))
    subject, rest = words(*found.span("subject")), words(found.end("subject"), len(tokens))
    if found["range"]:
        ends = "" if kinds.endswith("i") else "~"
        signs = [f">={ends}", f"<={ends}"]
        values[0] = values[0]._replace(unit=values[0].unit or values[1].unit)
    elif found["bare"]:
        if not re.search(r"\bis\s+$", text[: tokens[found.start("bare")].start]):
            return (), ()
        signs = ["="]
    elif found["prefix"] == "no":
        signs = [OPPOSITES.get(signs[0], "?")]
    if not values:
        return subject, (Bound(signs[0], rest),)
    rest = tuple(dict.fromkeys(rest))
    values = [value._replace(unit=value.unit + rest) for value in values]
    return subject, tuple(map(Bound, signs, values))


class Fields:
    """A JSON object's members at any depth, by their names and by their paths."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._found: dict[Words, list[tuple[Words, Any]]] = {}
        self._add(state, ())

    def holds(self, subject: Words, bounds: Sequence[Bound]) -> Truth:
        truths = [self._holds(subject, bound) for bound in bounds]
        return False if False in truths else None if None in truths else True

    def distance(self, subject: Words, bounds: Sequence[Bound]) -> float:
        """From the field's value to the nearest bound, in the field's own unit."""
        pairs = (pair for bound in bounds for pair in self._pairs(subject, bound.value))
        gaps = (abs(value - limit) for value, limit in pairs)
        return min((float(getattr(gap, "days", gap)) for gap in gaps), default=0.0)

    def _add(self, members: dict[str, Any], within: Words) -> None:
        for key, value in members.items():
            path = within + (name := words_of(key))
            if isinstance(value, dict):
                self._add(value, path)
            for alias in {name, path}:
                self._found.setdefault(alias, []).append((name, value))

    def _holds(self, subject: Words, bound: Bound) -> Truth:
        truths: set[Truth] = set()
        if compare := OPERATORS.get(bound.operator.rstrip("~")):
            for value, limit in self._pairs(subject, bound.value):
                is_open = value == limit and bound.operator.endswith("~")
                truths.add(None if is_open else compare(value, limit))
        return truths.pop() if len(truths) == 1 else None

    def _pairs(self, subject: Words, other: Value | Words) -> list[tuple[Any, Any]]:
        """The field's value beside each reading of what it is compared with."""
        if not isinstance(other, Value):
            (name, left), (other_name, right) = self._field(subject), self._field(other)
            if not (left and right) or (_unit_of(name), left.unit) != (
                _unit_of(other_name),
                right.unit,
            ):
                return []
            return _comparable(left.readings[0], right.readings)
        unit = other.unit
        if not subject:  # as in `more than 3 retries`
            subject = tuple(word for word in unit if word != "%")
            unit = tuple(word for word in unit if word == "%")
        name, value = self._field(subject)
        if value is None and unit:  # as in `latency over 500 ms`, for `latency_ms`
            name, value = self._field(subject + unit)
        if value is None:
            return []
        scales = self._scales(name, value, unit)
        if isinstance(other.readings[0], datetime.date):
            return _comparable(value.readings[0], other.readings) if not unit else []
        limits = [it * scale for it in other.readings for scale in scales]
        return _comparable(value.readings[0], limits)

    def _field(self, words: Words) -> tuple[Words, Value | None]:
        if not words or len(found := self._found.get(words, [])) != 1:
            return (), None
        name, value = found[0]
        if isinstance(value, msgspec.Raw):
            value = bytes(value).decode()
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return name, None
        if "version" in name and "." in str(value):  # 1.10 comes after 1.9
            return name, None
        if _NUMBER.fullmatch(text := str(value).strip()):
            return name, Value((Fraction(text.rstrip("%")),), ("%",) * text.endswith("%"))
        try:
            moment = datetime.datetime.fromisoformat(text)
        except ValueError:
            return name, None
        return name, Value((moment if len(text) > len("2000-01-01") else moment.date(),))

    def _scales(self, name: Words, value: Value, unit: Words) -> list[Fraction]:
        """What a threshold in `unit` may be multiplied by. Nothing where that is unknown."""
        same, hundredth = Fraction(1), Fraction(1, 100)
        if unit and set(unit) <= PERCENT:
            number = value.readings[0]
            if value.unit or PERCENT & set(name) or not isinstance(number, Fraction):
                return [same]
            # A value from 1 to 2 may be a percentage, or a ratio of over 100%.
            return [hundredth] * (abs(number) <= 2) + [same] * (abs(number) >= 1)
        if value.unit:
            return []
        if len(unit) == 1 and (own := _unit_of(name)) and conversion(unit[0], own, 0) == 1:
            return [same]
        spelled = {CURRENCIES.get(word, word) for word in unit}
        is_money = spelled <= {*CURRENCIES.values()} and name[-1] in MONEY_NAMES
        if is_money and not any("currency" in key for key in self._found):
            return [same]
        is_age = name == ("age",) and spelled in ({"years"}, {"years", "old"})
        return [same] if is_age or spelled <= {*name} else []


def _unit_of(name: Words) -> str | None:
    is_unit = name and re.fullmatch(f"{UNIT}|{one_of(PERCENT)}", name[-1])
    return name[-1] if is_unit else None


def _comparable(value: Any, limits: Sequence[Any]) -> list[tuple[Any, Any]]:
    """A number is not compared with a date. A time counts only beside another time."""
    pairs = []
    for limit in limits:
        if all(isinstance(it, datetime.datetime) for it in (value, limit)):
            if (value.tzinfo is None) == (limit.tzinfo is None):
                pairs.append((value, limit))
        elif type(left := _day(value)) is type(right := _day(limit)):
            pairs.append((left, right))
    return pairs


def _day(value: Any) -> Any:
    return value.date() if isinstance(value, datetime.datetime) else value
