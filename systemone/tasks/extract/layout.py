"""The layout of a state: the row of text around each record's key, and its table's headings."""

import bisect
import itertools
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction

from systemone.protocol.fields import Span
from systemone.tasks.extract.mentions.base import CURRENCY_SIGN, Mention, word_list

# A record that has a line for each field takes at most this many more than it has fields.
SPARE_LINES = 2
# A label that has only these words begins the summary below a table.
SUMMARY_WORDS = set(
    word_list(
        "total totals subtotal sub grand order invoice net amount due balance to pay payable paid "
        "payment card cash tax sales vat gst cgst sgst igst hst summe zwischensumme gesamt "
        "gesamtbetrag nettobetrag netto mwst ust sous ht ttc tva base imponible iva 合计 小计 总计"
    )
)

# How far above a row its column headings are looked for.
MAX_TABLE_LINES = 200
MAX_QUOTED_CHARACTERS = 400
MAX_FACTORS = 8
CENT = Fraction(1, 100)

# What separates two records on one line, the strongest first.
_SEPARATORS = [
    re.compile(r"</(?:tr|li|p)>|\}\s*,|\]\s*,"),
    re.compile(r";|[.!?]\s|[。\uff1b]"),
    re.compile(r",\s|\band\s|&|[、\uff0c]"),
]
_END_OF_SENTENCE = re.compile(r"[.!?]\s|。|\}\s*\]|</tr>")
_PRICE = re.compile(rf"{CURRENCY_SIGN}|\d[.,]\d\d(?![.,]?\d)")
_LEADING_COUNT = re.compile(r"\d{1,4} ?[x\u00d7]? +(?=[^\W\d_])", re.IGNORECASE)
_TRAILING_COUNT = re.compile(r" +(?:[x\u00d7] ?)?\d{1,4}\Z", re.IGNORECASE)
_NEXT_ROW = re.compile(r"(?:\n[-=+|: \r]*(?=\n))?\n(.+)")
_CELL_BREAKS = [re.compile(source) for source in (r"\|", r"\t", r"\s{2,}", ";", ",")]


class Layout:
    """`values` are the spans of the state's mentions, of the types that the records have."""

    def __init__(self, text: str, values: Iterable[Span], fields: int, parsed_fields: int) -> None:
        self._text, self._fields, self._wanted = text, fields, parsed_fields
        self._values = sorted(dict(values).items())
        self.prices = [span for span in self._values if _PRICE.search(text[slice(*span)])]

    def line(self, span: Span) -> Span:
        end = self._text.find("\n", span[1])
        return self._text.rfind("\n", 0, span[0]) + 1, len(self._text) if end < 0 else end

    def is_summary(self, span: Span) -> bool:
        words = set(re.findall(r"[^\W\d_]+", self._text[slice(*span)].lower()))
        return bool(words) and words <= SUMMARY_WORDS

    def is_heading(self, span: Span) -> bool:
        """Whether its line names the columns of a table whose rows have the records' values."""
        line = self.line(span)
        below = _NEXT_ROW.match(self._text, line[1])
        if not below or self._count(line) or not 0 < self._wanted <= self._count(below.span(1)):
            return False
        headings = [heading for heading, _ in headed_cells(self._text, below.span(1))]
        return len(headings) > self._wanted and all(
            it in self._text[slice(*line)] for it in headings
        )

    def resumes_after(self, summary: Span, last_key: Span) -> int | None:
        """Where a table goes on below a subtotal: at a line with as many values as the last."""
        count, (start, end) = self._count(self.line(last_key)), self.line(summary)
        while count > 1 and end < len(self._text):
            start, end = self.line((end + 1, end + 1))
            if self._count((start, end)) == count and not self.is_summary((start, end)):
                return start
        return None

    def rows(self, keys: Sequence[Span]) -> dict[int, tuple[Span, Span]]:
        """By index, the keys that have a record: each without its quantity, and its row.

        A small model also lists a document's title and its footer. Their rows are left out.
        """
        rows = [[*self.line(key)] for key in keys]
        for index, (key, following) in enumerate(itertools.pairwise(keys)):
            if rows[index][1] > following[0]:
                rows[index][1] = rows[index + 1][0] = self._split(key[1], following[0])
                if end := _END_OF_SENTENCE.search(self._text, following[1], rows[index + 1][1]):
                    rows[index + 1][1] = end.end()
        limits = [*(start for start, _ in rows[1:]), len(self._text)]
        spans = [self._extended(a, b, limit) for (a, b), limit in zip(rows, limits, strict=False)]
        return {
            index: (self._without_count(keys[index], spans[index]), spans[index])
            for index in self._records_among(spans)
        }

    def _records_among(self, rows: list[Span]) -> list[int]:
        counts = [self._count(row) for row in rows]
        kept = [index for index, count in enumerate(counts) if count or not any(counts)]
        priced = [index for index in kept if _within(self.prices, rows[index])]
        if 2 * len(priced) >= len(kept) > 0:  # an address above a price list
            kept = kept[kept.index(priced[0]) :]
        for place, (index, following) in enumerate(itertools.pairwise(kept), 1):
            is_apart = re.search(r"\n\s*\n", self._text[rows[index][1] : rows[following][0]])
            if is_apart and counts[following] < min(counts[index], self._wanted):
                return kept[:place]
        return kept

    def _extended(self, start: int, end: int, limit: int) -> Span:
        """A line without values takes in the lines below it, and any line takes indented ones."""
        text, is_bare = self._text, not self._count((start, end))
        for _ in range(self._fields + SPARE_LINES):
            below = self.line((end + 1, end + 1))
            if below[1] > limit or text[end : end + 1] != "\n" or not text[slice(*below)].strip():
                break
            is_short = self._count((start, end)) < self._wanted
            is_indented = _indent(text[slice(*below)]) > _indent(text[start:end])
            if not is_bare and not (is_short and is_indented):
                break
            if self.is_summary(below) and not (is_bare and is_short):
                break
            end = below[1]
        words = text[start:end]
        return end - len(words.lstrip()), start + len(words.rstrip())

    def _without_count(self, key: Span, row: Span) -> Span:
        """`3 lemon cakes` holds the quantity, if the rest of the row has too few values."""
        start, end = key
        if self._count(row) - self._count(key) >= self._wanted:
            return key
        if leading := _LEADING_COUNT.match(self._text, start, end):
            return leading.end(), end
        trailing = _TRAILING_COUNT.search(self._text, start, end)
        return (start, trailing.start()) if trailing else key

    def _split(self, start: int, end: int) -> int:
        for separator in _SEPARATORS:
            if found := list(separator.finditer(self._text, start, end)):
                return found[-1].end()
        return end

    def _count(self, span: Span) -> int:
        return _within(self._values, span)


def _within(spans: list[Span], span: Span) -> int:
    """How many of the sorted spans begin in `span`."""
    return bisect.bisect_left(spans, (span[1], 0)) - bisect.bisect_left(spans, (span[0], 0))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def headed_cells(text: str, row: Span) -> list[tuple[str, str]]:
    """Each cell of a table's row with its column's heading. Empty for any other row."""
    words = text[slice(*row)]
    above = text[: row[0]].rsplit("\n", MAX_TABLE_LINES)[-MAX_TABLE_LINES:-1]
    for cell_break in _CELL_BREAKS if "\n" not in words else ():
        if len(cells := _cells(words, cell_break)) < 2:
            continue
        for line in reversed(above):
            headings = _cells(line, cell_break)
            if len(headings) == len(cells) and _is_heading(line):
                return list(zip(headings, cells, strict=True))
    return []


def quote_row(text: str, row: Span, numbers: Sequence[Mention[Fraction]]) -> str:
    """The row with what a reader takes from its table: the headings, and the arithmetic."""
    cells = ", ".join(f"{heading}: {cell or '-'}" for heading, cell in headed_cells(text, row))
    quoted = (cells or " ".join(text[slice(*row)].split()))[:MAX_QUOTED_CHARACTERS]
    # Without this, a small model takes a unit price for the line's amount.
    for triple in itertools.combinations(numbers[-MAX_FACTORS:], 3):
        first, second, product = (it.value for it in triple)
        if 1 not in (first, second) and product and abs(first * second - product) < CENT:
            a, b, total = (text[it.start : it.end] for it in triple)
            return f'"{quoted}", where {a} times {b} is a total amount of {total}'
    return f'"{quoted}"'


def _cells(line: str, cell_break: re.Pattern[str]) -> list[str]:
    return [cell.strip() for cell in cell_break.split(line.strip().strip("|"))]


def _is_heading(line: str) -> bool:
    return not re.search(r"\d", line) and any(map(str.isalpha, line))
