"""pandas: the states of a DataFrame or a Series, and the DataFrame of their results.

Its columns are a class's attributes, or else those of `batch`.
"""

import datetime
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import msgspec
import numpy as np

from systemone.config.extras import require
from systemone.inputs.tables.cells import normalize
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.fields import ForecastField, ListField
from systemone.protocol.schema import MAX_OPTIONS, Choice, Noul, Request, Score
from systemone.sdk.calls import Call
from systemone.sdk.columns import follow, of_field, of_question
from systemone.sdk.encoding import Template
from systemone.sdk.typed.classes import Attribute
from systemone.sdk.typed.questions import TypedResponse, probability_of_value

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

# They allow missing values, so that a failed row does not change a column's type.
DTYPES = {bool: "boolean", int: "Int64", float: "float64", str: "string"}
YES_OR_NO = ("true", "false", "yes", "no", "t", "f", "y", "n")
# What follows an id in the name of a result's column.
ANSWER_PARTS = {
    *("choice", "noul", "score", "value", "confidence", "probability", "probabilities"),
    *("accept", "reason", "shortlist", "p null", "p10", "p90"),
}

# Its name, its dtype, and what takes its value from a result.
Column: TypeAlias = tuple[str, str, Callable[[Any], Any]]


class Frame(Protocol):
    """A DataFrame or a Series, in terms that type checkers follow without pandas installed."""

    @property
    def iloc(self) -> Any: ...

    @property
    def index(self) -> Any: ...

    def __len__(self) -> int: ...


def is_frame(states: object) -> bool:
    return hasattr(states, "iloc")


def states_of(frame: Any, specs: Mapping[str, Any]) -> list[Any]:
    """One column gives its cells. Several give an object for each row, as `batch` does."""
    pd = require("pandas", "pandas")
    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    names = [*map(str, frame.columns)]
    if not names or len(set(names)) < len(names):
        raise invalid("states", "the DataFrame needs at least one column, each with its own name")
    if hidden := _label_columns(frame, specs):
        listed = "`, `".join(map(str, hidden))
        log.warning("The model is not shown `%s`, since it has labels or earlier answers", listed)
        frame = frame.drop(columns=hidden)
        names = [*map(str, frame.columns)]
    rows = ([_plain(pd, cell) for cell in row] for row in frame.itertuples(index=False, name=None))
    if len(names) == 1:
        return [str(cell) if isinstance(cell, int | float) else cell for (cell,) in rows]
    return [
        {name: "" if cell is None else cell for name, cell in zip(names, row, strict=True)}
        if any(cell is not None for cell in row)
        else None
        for row in rows
    ]


def _label_columns(frame: Any, specs: Mapping[str, Any]) -> list[Any]:
    """Those named after an id, from which `eval` and `train` read labels, or after its answer."""
    by_name, found = {normalize(id): it for id, it in specs.items()}, []
    for column in frame.columns if len(frame.columns) > 1 else ():
        name = normalize(str(column))
        if name in by_name and not _has_labels(frame[column], by_name[name]):
            remedy = "drop it if it has the right answers, or else rename it"
            raise invalid("states", f"the column `{column}` is named as what is asked; {remedy}")
        if name in by_name or _is_answer(name, by_name):
            found.append(column)
    if len(found) == len(frame.columns):
        raise invalid("states", "every column has labels; pass the columns that the model reads")
    return found


def _has_labels(column: Any, spec: Any) -> bool:
    """A field's value can be anything, so its column could as well be the text to read."""
    if not isinstance(spec, Noul | Choice | Score):
        return False
    criteria: Any = spec.criteria or {}
    names = [*criteria.values(), *YES_OR_NO] if isinstance(spec, Noul) else criteria
    known, cells = {*map(normalize, names), ""}, column.dropna().astype(str).map(normalize)
    return cells.empty or bool((cells.isin(known) | cells.str.fullmatch(r"[\d.]+")).mean() > 0.5)


def _is_answer(name: str, ids: Iterable[str]) -> bool:
    parts = (name.removeprefix(f"{id}.") for id in ids if name.startswith(f"{id}."))
    return any(part.partition(".")[0] in ANSWER_PARTS for part in parts)


def _plain(pd: Any, cell: Any) -> Any:
    if isinstance(cell, np.ndarray):  # a list column of a Parquet file
        return cell.tolist()
    if (pd.api.types.is_scalar(cell) and pd.isna(cell)) or (
        isinstance(cell, str) and not cell.strip()
    ):
        return None
    if isinstance(cell, datetime.datetime):
        is_day = cell.time() == datetime.time.min and not cell.tzinfo
        return (cell.date() if is_day else cell).isoformat()
    if isinstance(cell, datetime.timedelta | pd.Period | pd.Interval):
        return str(cell)
    return cell.item() if isinstance(cell, np.generic) else cell


def result_frame(
    index: Any, call: Call, template: Template, results: Sequence[Any], has_pdfs: bool
) -> "DataFrame":
    pd = require("pandas", "pandas")
    columns = [*(_typed(call.typed.schema.attributes) if call.typed else _untyped(template))]
    answered = [None if isinstance(it, SystemOneError) else it for it in results]
    for name, spec in template.specs.items():
        has_accept, has_reason = (
            any(it and _detail(name, key, it) is not None for it in answered)
            for key in ("accept", "reason")
        )
        if has_accept:
            columns.append(
                (f"{name}.accept", "boolean", functools.partial(_detail, name, "accept"))
            )
        if has_accept or has_reason:
            columns.append((f"{name}.reason", "string", functools.partial(_detail, name, "reason")))
        if call.members.get("windows"):
            columns.append((f"{name}.span", "object", functools.partial(_span, name)))
        if has_pdfs:
            dtype = "object" if isinstance(spec, ListField) else "Int64"
            columns.append((f"{name}.page", dtype, functools.partial(_page, name)))
    if "questions" in call.members and "decision_id" not in template.specs:
        columns.append(("decision_id", "string", _decision_id))
    series = {
        name: _series(pd, [it and read(it) for it in answered], dtype)
        for name, dtype, read in columns
    }
    errors = [it.message if isinstance(it, SystemOneError) else None for it in results]
    series["error_2" if "error" in series else "error"] = pd.Series(errors, dtype="string")
    frame: DataFrame = pd.DataFrame(series).set_axis(index)
    return frame


def _series(pd: Any, values: list[Any], dtype: str) -> Any:
    if dtype == "float64" and any(isinstance(it, int) and abs(it) > 2**53 for it in values):
        dtype = "object"  # a float would round it
    try:
        return pd.Series(values, dtype=dtype)
    except (OverflowError, TypeError, ValueError):  # such as an integer beyond 64 bits
        return pd.Series(values, dtype="object")


def _untyped(template: Template) -> Iterator[Column]:
    for name, spec in template.specs.items():
        if isinstance(spec, Choice) and len(spec.criteria) > MAX_OPTIONS:  # not a column for each
            parts = [*of_question(spec, probabilities=False), (["shortlist"], list)]
        elif isinstance(template.request, Request):
            parts = [*of_question(spec, probabilities=True)]
        else:
            parts = [([key], kind) for key, kind in of_field(spec).items()]
        for path, kind in parts:
            is_list = kind is str and isinstance(spec, ListField | ForecastField)
            dtype = "object" if is_list else DTYPES.get(kind, "object")
            yield ".".join([name, *path]), dtype, functools.partial(_part, name, path)


def _typed(attributes: list[Attribute]) -> Iterator[Column]:
    for it in attributes:
        dtype = "object" if it.collection else DTYPES.get(it.kind, "object")
        yield it.path, dtype, functools.partial(_value, it)
        yield f"{it.path}.probability", "float64", functools.partial(_probability, it)


def _part(name: str, path: list[str], reply: Any) -> Any:
    first, *rest = path
    return msgspec.to_builtins(follow(getattr(reply.answers[name], first, None), rest))


def _value(attribute: Attribute, result: Any) -> Any:
    value = result.value
    for name in attribute.path.split("."):
        value = getattr(value, name, None)
    return value


def _probability(attribute: Attribute, result: Any) -> Any:
    if isinstance(result, TypedResponse):
        return probability_of_value(attribute, result.probabilities[attribute.path])
    return result.probabilities.get(attribute.path)


def _detail(name: str, key: str, result: Any) -> Any:
    """From a question's diagnostics, or from a field's answer."""
    reply = getattr(result, "response", result)
    details = getattr(getattr(reply, "diagnostics", None), "questions", reply.answers)
    return getattr(details.get(name), key, None)


def _decision_id(result: Any) -> str | None:
    return getattr(result, "decision_id", None)


def _span(name: str, result: Any) -> Any:
    return getattr(result, "response", result).answers[name].span


def _page(name: str, result: Any) -> Any:
    return getattr(result, "pages", {}).get(name)
