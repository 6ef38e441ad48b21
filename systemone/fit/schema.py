"""Infers the schema of the labelled states: their fields, each one's type, and what is usual."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from msgspec import Struct, structs

from systemone.fit.embeddings import RowState
from systemone.heads.states import (
    MISSING,
    FieldPath,
    Found,
    Reading,
    StateField,
    StateSchema,
    as_category,
    as_plain,
    as_text,
    cell_at,
    container_of,
    hash_of,
    to_days,
    to_number,
)

SAMPLE_CELLS = 2_000
# Of a field's cells, for it to be a number, a date or an id.
NEARLY_ALL = 0.9
MAX_CATEGORIES = 255
MAX_CATEGORY_WORDS = 3
# An object with more keys, or a longer array, is data and not a record. It is read as a text.
MAX_KEYS = 2_048
MAX_PAIRS = 64
MIN_ROWS_FOR_ID = 20
ID_NAMES = frozenset(["id", "uuid", "guid", "key", "index", "idx", "row", "ref", "unnamed"])
# A table may well be sorted by one of these.
QUANTITY = re.compile(
    "age|amount|balance|cost|count|distance|duration|income|length|price|quantity|salary|score|"
    "size|sum|total|value|weight"
)
MIN_EQUAL_IDS = 0.02
# Equal rows are different cases, and not copies, if independent fields would repeat this share of
# the distinct states.
CHANCE_SHARE = 0.03
# With so many kinds of row, it is no accident if all their counts are multiples of one number.
MIN_ROWS_FOR_MULTIPLES = 30
DAY_AND_MONTH = re.compile(r"(\d\d?)([./-])(\d\d?)\2")


class InferredSchema(Struct):
    schema: StateSchema
    readings: list[Reading]
    # The names of the fields that identify a row, which are left out.
    ids: list[str]


def infer_schema(rows: Sequence[RowState], *, is_whole: bool = False) -> InferredSchema:
    leaves = dict(_leaves((), states := [as_plain(it.state) for it in rows]))
    # An id says nothing about later rows, but gives the label away where rows are sorted by it.
    ids = [path for path, cells in leaves.items() if path and _is_id(path, cells)]
    # But whether two records have the same one, such as a part number, may be the answer.
    pairs = [(ids[a], ids[b]) for a, b in _pairs([StateField(path, "text") for path in ids])]
    compared = {path for pair in pairs if _are_often_equal(states, *pair) for path in pair}
    ids = [path for path in ids if path not in compared]
    if len(ids) == len(leaves) and not any(it.images for it in rows):
        ids = []
    fields = [_field(path, cells) for path, cells in leaves.items() if path not in ids]
    draft = StateSchema(fields, _pairs(fields), is_whole=is_whole)
    readings = [draft.read(it.state, len(it.images)) for it in rows]
    schema = structs.replace(
        draft,
        fields=[_with_usual(field, index, readings) for index, field in enumerate(fields)],
        images=tuple(_usual([it.images for it in readings])),
    )
    return InferredSchema(schema, readings, [StateField(path, "text").name for path in ids])


def repeats_by_chance(
    schema: StateSchema, readings: list[Reading], rows: Sequence[Hashable]
) -> bool:
    """As in a table of a few categories. `rows` are equal where the state and the labels are."""
    counts = Counter(rows).values()
    is_multiple = len(counts) >= MIN_ROWS_FOR_MULTIPLES and math.gcd(*counts) > 1
    if is_multiple or schema.has_text or any(it.images for it in readings):
        return False
    # Copies must not make their own values look common.
    states = {tuple(map(str, it.values)): it.values for it in readings}.values()
    columns = zip(schema.fields, zip(*states, strict=True), strict=True)
    return len(states) * math.prod(_chance_of_equal(*it) for it in columns) > CHANCE_SHARE


def _chance_of_equal(field: StateField, values: Sequence[Any]) -> float:
    counts = Counter(map(str, values)).values()
    if field.type == "category":
        return sum(count**2 for count in counts) / len(values) ** 2
    numbers = sorted({it for it in values if not math.isnan(it)})
    # Numbers that fill their range, as ages do, repeat sooner than prices.
    gaps = [b - a for a, b in itertools.pairwise(numbers)] or [1]
    seen = sum(count * (count - 1) for count in counts) / len(values) ** 2
    return float(max(seen, min(gaps) / sum(gaps)))


def _leaves(path: FieldPath, cells: list[Any]) -> Iterator[tuple[FieldPath, list[Any]]]:
    """With the cells that are not empty."""
    cells = [
        it for it in cells if it not in (None, [], {}) and (not isinstance(it, str) or it.strip())
    ]
    children: dict[str | int, list[Any]] = defaultdict(list)
    if 2 * len(objects := [it for it in cells if isinstance(it, dict)]) > len(cells):
        for key, value in itertools.chain.from_iterable(it.items() for it in objects):
            children[key].append(value)
    elif all(isinstance(it, list) and len(it) == len(cells[0]) for it in cells):
        children = dict(enumerate(map(list, zip(*cells, strict=True))))
    if 0 < len(children) <= MAX_KEYS:
        for key, own in children.items():
            yield from _leaves((*path, key), own)
    elif cells:
        yield path, cells


def _is_id(path: FieldPath, cells: list[Any]) -> bool:
    if len(cells) < MIN_ROWS_FOR_ID or len({*map(as_text, cells)}) < NEARLY_ALL * len(cells):
        return False
    sample = [as_text(it) for it in cells[:SAMPLE_CELLS]]
    if not all(re.fullmatch(r"#?[\w-]*", it) and not it.isalpha() for it in sample) or to_days(
        sample[0]
    ):
        return False
    numbers = [int(it) for it in sample if it.isdecimal() and len(it) < 100]
    if ID_NAMES & {*_words(path[-1:])} or not any(to_number(it) is not None for it in sample):
        return True
    if any(map(QUANTITY.fullmatch, _words(path[-1:]))):
        return False
    if len(numbers) < len(sample):
        return len(numbers) < len(sample) / 4  # hexadecimal, as opposed to signed
    is_consecutive = NEARLY_ALL * (max(numbers) - min(numbers)) < len(cells) <= max(numbers) + 1
    return is_consecutive or all(a < b for a, b in itertools.pairwise(numbers))


def _are_often_equal(states: list[Any], one: FieldPath, other: FieldPath) -> bool:
    pairs = ([as_category(cell_at(it, path)) for path in (one, other)] for it in states)
    share = sum(a == b != "" for a, b in pairs) / len(states)
    return MIN_EQUAL_IDS <= share < 1


def _field(path: FieldPath, cells: list[Any]) -> StateField:
    spread = cells[:: len(cells) // SAMPLE_CELLS + 1]
    sample = [it for it in spread if as_text(it).casefold() not in MISSING] or spread
    texts, enough = [*map(as_text, sample)], NEARLY_ALL * len(sample)
    points, commas = (
        sum(to_number(it, comma) is not None for it in sample) for comma in (False, True)
    )
    if max(points, commas) >= enough:
        return StateField(path, "number", decimal_comma=commas > points)
    if sum(to_days(it) is not None for it in texts) >= enough:
        return StateField(path, "date", day_first=_is_day_first(texts))
    is_short = sum(len(it.split()) for it in texts) <= MAX_CATEGORY_WORDS * len(texts)
    if path and is_short and not any(map(container_of, sample)):
        counts = Counter(map(as_category, cells))
        if len(counts) <= max(2, len(cells) / 3):
            known = sorted(
                hash_of(it) for it, count in counts.most_common(MAX_CATEGORIES) if count > 1
            )
            return StateField(path, "category", categories=tuple(dict.fromkeys(known)))
    return StateField(path, "text")


def _is_day_first(texts: list[str]) -> bool:
    """Where no day is above 12, dots mean that it is, as in Germany."""
    found = [it for it in map(DAY_AND_MONTH.match, texts) if it]
    return not any(int(it[3]) > 12 for it in found) and any(
        int(it[1]) > 12 or it[2] == "." for it in found
    )


def _with_usual(field: StateField, index: int, readings: list[Reading]) -> StateField:
    usual: list[Found] = _usual([it.found[index] for it in readings])
    field = structs.replace(field, usual=tuple(usual))
    if field.type != "number":
        return field
    numbers = [it.values[index] for it in readings if not math.isnan(it.values[index])]
    margin = (max(numbers) - min(numbers)) / 2
    low = min(numbers) - margin
    return structs.replace(
        field, low=max(low, 0) if min(numbers) >= 0 else low, high=max(numbers) + margin
    )


def _usual(values: list[Any]) -> list[Any]:
    """A stray row or two with an empty field teach nothing about such states."""
    counts = Counter(values)
    needed = min(max(3, len(values) / 100), 10, max(counts.values()))
    return sorted(value for value, count in counts.items() if count >= needed)


def _pairs(fields: list[StateField]) -> list[tuple[int, int]]:
    """Two fields whose names differ in one word, such as `left.title` and `right.title`.

    So are the only two texts, and the only two dates.
    """
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, field in enumerate(fields):
        words, family = _words(field.path), field.type.replace("category", "text")
        for at in range(len(words) if len(words) > 1 else 0):
            groups[family, *words[:at], "", *words[at + 1 :]].append(index)
        if field.type in ("text", "date"):
            groups[(field.type,)].append(index)
    return sorted({(own[0], own[1]) for own in groups.values() if len(own) == 2})[:MAX_PAIRS]


def _words(path: FieldPath) -> list[str]:
    names = " ".join(map(str, path))
    return [it.lower() for it in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", names)]
