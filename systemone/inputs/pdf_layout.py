"""Arranges a page's words as a reader sees them: in lines, with ` | ` between a table's cells.

Distances are in ems, the size of the font, unless they are coordinates. Those run along the text
and upwards from it.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias

# A wider gap separates cells: after a sentence, between words, and between numbers or texts that
# were drawn apart.
SENTENCE_GAP, WORD_GAP, NUMBER_GAP = 1.5, 1.1, 0.65
# A narrower gap is not a space.
SPACE = 0.12
# A line at least this long may be running text.
PROSE_WIDTH = 14
MAX_ROW_HEIGHT, MARKER_WIDTH = 4, 2
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
RAISE = str.maketrans("0123456789-", SUPERSCRIPTS)
LOWER = str.maketrans(SUPERSCRIPTS, "0123456789-")
RAISED_BY_NUMBER = re.compile(rf"([\d.,]*\d[.,%)]?)([{SUPERSCRIPTS}]+)|([{SUPERSCRIPTS}]+)(?=\d)")
RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
# A label and its value, or a bullet or a box and its text.
ONE_PHRASE = re.compile(r"(:|^\[[x ]\]|^[•◦▪\uf0b7]) \|(?= [^|]*[^|:\s](?: \||$))")
# But not an amount with its minus sign behind it.
BROKEN_WORD = re.compile(r"\w(?<!\d[.,]\d\d)[-\u2010\u00ad]$")

# A line across the text, such as a cell's border: its x, bottom and top.
Rule: TypeAlias = tuple[float, float, float]


@dataclass(slots=True)
class Word:
    text: str
    left: float
    right: float
    baseline: float
    size: float
    # It was placed by itself, as a cell is, and follows no space character.
    drawn_apart: bool = False
    # Its position in PDFium's reading order.
    order: int = 0
    # Its end came from the next line.
    is_rejoined: bool = False


Line: TypeAlias = list[Word]


def lay_out(drawn: list[Line], annotations: list[Word], rules: list[Rule]) -> str:
    """`drawn` has the lines in the order of the file, which is right for columns of prose."""
    rules = sorted(rules)
    _rejoin_broken_words(drawn, rules)
    drawn = [line for line in drawn if line]
    is_long = [max(map(_width, _cells(line, rules))) >= PROSE_WIDTH for line in drawn]
    lines: list[Line] = []
    has_columns = False
    for index, line in enumerate([*drawn, *([word] for word in annotations)]):
        is_prose = index < len(drawn) and sum(is_long[max(0, index - 2) : index + 3]) >= 3
        beside = max(lines, key=lambda other: _overlap(line, other), default=None)
        if beside is None or _overlap(line, beside) < 0.5:
            lines.append(line)
        elif is_prose and beside is not lines[-1]:
            has_columns = True
            lines.append(line)
        else:  # such as a value that was drawn after all the labels
            beside += line
    if not has_columns:
        lines.sort(key=lambda line: -_main(line).baseline)
    rules = sorted([*rules, *_borders_between_numbers(lines)])
    rows = [_cells(line, rules) for line in lines]
    text = "".join(_row_texts(rows, rules))
    return RAISED_BY_NUMBER.sub(_set_apart, text).strip()


def _cells(line: Line, rules: list[Rule]) -> list[Word]:
    cells: list[Line] = []
    last = None
    for word in sorted(line, key=lambda it: it.left):
        if last is None or _are_apart(last, word, rules):
            cells.append([])
        cells[-1].append(word)
        last = word if last is None or word.right > last.right else last
    return list(map(_join, cells))


def _are_apart(one: Word, other: Word, rules: list[Rule]) -> bool:
    gap = (other.left - one.right) / max(one.size, other.size)
    widest = NUMBER_GAP if other.drawn_apart else WORD_GAP
    widest = SENTENCE_GAP if one.text[-1] in ".!?" else widest
    return gap > widest or _is_ruled_between(one, other, rules)


def _borders_between_numbers(lines: list[Line]) -> Iterator[Rule]:
    """Numbers that were drawn apart are two cells however close they are, as are their headings."""
    for line in lines:
        for one, other in pairwise(sorted(line, key=lambda it: it.left)):
            are_numbers = one.text[-1].isdecimal() and re.match(r"\W?\d", other.text)
            gap = (other.left - one.right) / other.size
            is_border = (SPACE / 3 if other.drawn_apart else NUMBER_GAP) < gap <= WORD_GAP
            if are_numbers and is_border and not (_is_raised(other, one) or _is_raised(one, other)):
                for x in one.right, other.left:
                    yield x, other.baseline, other.baseline + 3 * other.size


def _is_ruled_between(one: Word, other: Word, rules: list[Rule]) -> bool:
    slack, height = other.size / 10, other.baseline + other.size / 3
    start, end = min(one.right, other.right) - slack, max(one.left, other.left) + slack
    between = rules[bisect_left(rules, (start,)) : bisect_right(rules, (end,))]
    return any(low < height < high and high - low > other.size for _, low, high in between)


def _join(words: Line) -> Word:
    """A cell, from its words in their order from left to right."""
    cell = replace(_main(words), left=words[0].left, right=max(it.right for it in words))
    if any(RIGHT_TO_LEFT.search(it.text) for it in words):
        words = sorted(words, key=lambda it: it.order)
    texts = [it.text for it in words]
    spaces = [" "] * len(words)
    for index, (one, other) in enumerate(pairwise(words)):
        widest = 3 * SPACE if _is_raised(other, one) and other.text[0].isdecimal() else SPACE
        if abs(other.left - one.right) < widest * max(one.size, other.size):
            for at, word, beside in (index, one, other), (index + 1, other, one):
                if _is_raised(word, beside):
                    texts[at] = word.text.translate(RAISE)
            is_shifted = abs(one.baseline - other.baseline) > SPACE * one.size
            if not (is_shifted and (texts[index][-1] + texts[index + 1][0]).isdecimal()):
                spaces[index] = ""
    cell.text = "".join(map(str.__add__, texts, spaces)).rstrip()
    cell.is_rejoined = words[-1].is_rejoined
    return cell


def _is_raised(word: Word, beside: Word) -> bool:
    return word.size < 0.9 * beside.size and word.baseline - beside.baseline > 0.15 * beside.size


def _set_apart(match: re.Match[str]) -> str:
    """A footnote's mark must not read as a digit of the number beside it."""
    number, mark = match[1], (match[2] or match[3]).translate(LOWER)
    is_power = number == "10" and match.string[: match.start()].rstrip()[-1:] in ("\u00d7", "x")
    return f"10^{mark}" if is_power else f"{number} [{mark}]" if number else f"[{mark}] "


def _rejoin_broken_words(drawn: list[Line], rules: list[Rule]) -> None:
    """The hyphen stays, unless it is between the lower-case letters of an ordinary word."""
    whole = {word.text.strip(".,;:()").lower() for line in drawn for word in line}
    for line, below in pairwise(drawn):
        if not line or not BROKEN_WORD.search((start := line[-1]).text):
            continue
        cell, end = _cells(line, rules)[-1], below[0]
        is_under = 0.5 < (start.baseline - end.baseline) / start.size < 2.5
        if is_under and end.right > cell.left and end.left < cell.right and end.text[0].isalnum():
            word = start.text + below.pop(0).text
            parts = re.fullmatch(r"\W*[^\W\d]([^\W\d]+).([^\W\d]{2,})(?:['\u2019]s)?\W*", word)
            is_plain = parts and (parts[1] + parts[2]).islower()
            if word.strip(".,;:()").lower() not in whole and is_plain:
                word = start.text[:-1] + end.text
            start.text, start.is_rejoined = word.replace("\u00ad", ""), bool(below)


def _row_texts(rows: list[Line], rules: list[Rule]) -> Iterator[str]:
    """An empty cell keeps its place, so that each cell stays under its heading."""
    columns: Line = []
    for row, below in pairwise([*rows, []]):
        cells = _under(columns, row, rules)
        if cells is None and len(below) == len(row) + 1 > 2:  # headings beside an empty corner
            cells = _under(below, row, rules)
        if cells is None:
            cells, columns = [cell.text for cell in row], row
        elif len(row) == len(columns):
            columns = list(map(_widened, columns, row))
        columns = [replace(it, baseline=row[0].baseline) for it in columns]
        if RIGHT_TO_LEFT.search(text := " | ".join(cells)) and not re.search("[A-Za-z]", text):
            text = " | ".join(reversed(cells))
        text = ONE_PHRASE.sub(r"\1", text)
        end = " " if len(cells) == 1 and row[0].is_rejoined else "\n"
        yield re.sub(" +", " ", text).strip() + end


def _under(columns: Line, row: Line, rules: list[Rule]) -> list[str] | None:
    """The row's texts by column, or None if it is no row of that table."""
    if len(columns) < max(2, len(row)):
        return None
    if len(columns) == 2 and _width(columns[0]) < MARKER_WIDTH:  # a list, with its bullets
        return None
    if abs(columns[0].baseline - row[0].baseline) > MAX_ROW_HEIGHT * row[0].size:
        return None
    texts = {_column_of(cell, columns, rules): cell.text for cell in row}
    if None in texts or len(texts) < len(row):
        return None
    return [texts.get(index, "") for index in range(max(it or 0 for it in texts) + 1)]


def _widened(column: Word, cell: Word) -> Word:
    return replace(column, left=min(column.left, cell.left), right=max(column.right, cell.right))


def _column_of(cell: Word, columns: list[Word], rules: list[Rule]) -> int | None:
    """None for a cell that spans several."""
    under = [i for i, it in enumerate(columns) if it.left < cell.right and cell.left < it.right]
    if under:
        return under[0] if len(under) == 1 else None
    # Numbers are often set to the right of their heading.
    before = max(0, sum(it.left < cell.left for it in columns) - 1)
    is_fenced = _is_ruled_between(columns[before], cell, rules)
    return min(before + is_fenced, len(columns) - 1)


def _main(line: Line) -> Word:
    """Of a line's first words, the one that is not a raised mark."""
    return max(line[:2], key=lambda it: it.size)


def _width(cell: Word) -> float:
    """By its characters too, since a line of vertical writing is one character wide."""
    return max((cell.right - cell.left) / cell.size, len(cell.text) * (cell.text > "\u2e80"))


def _overlap(line: Line, other: Line) -> float:
    """The share of the lower line's height that is level with the other line."""
    one, two = _main(line), _main(other)
    top = min(one.baseline + one.size, two.baseline + two.size)
    return (top - max(one.baseline, two.baseline)) / min(one.size, two.size)
