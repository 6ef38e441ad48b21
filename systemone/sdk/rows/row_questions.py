"""Rows that have questions of their own, as those of benchmarks do."""

import ast
import logging
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from systemone.inputs.tables.cells import encode, is_empty, to_text
from systemone.inputs.tables.reading import Table
from systemone.protocol.errors import SetupError, SystemOneError, invalid
from systemone.protocol.fields import Field
from systemone.protocol.schema import MAX_QUESTIONS, Choice, Question, Score
from systemone.sdk.encoding import SCHEMA_LIMITS
from systemone.sdk.rows.job import (
    PLACEHOLDER,
    STATE_COLUMN,
    RequestTemplate,
    RowRequest,
    placeholders,
    read_specs,
)
from systemone.tasks.registry import check_limits, decode

log = logging.getLogger(__name__)

# What else of a whole request is read from a row. --model names the model.
OTHER_MEMBERS = ("images", "windows", "temperature", "raw")
# The usual names of a multiple-choice set's columns. The id of its question is `answer`.
CHOICES_COLUMNS = ("choices", "options")
CONTEXT_COLUMNS = (STATE_COLUMN, "context", "passage", "article")
ANSWER_COLUMNS = ("answer", "answerKey", "label")
# An item of a list as Python or NumPy prints it.
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")

# A number stays as it was written.
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def read_questions(
    path: Path | None,
    files: Sequence[Path],
    state: Sequence[str],
    encoding: str,
    default: Callable[[], RequestTemplate | None],
) -> RequestTemplate:
    """Those of `path`, which may have placeholders, or of the columns, or else the default."""
    if path is None:
        wanted = [*state, "questions", "question", *CHOICES_COLUMNS]
        tables = [Table(it, wanted, encoding) for it in files]
        if template := _from_columns(tables, state) or default():
            return template
        raise SetupError(
            f"{files[0]}: has no column `questions`, nor `question` with `choices`; give "
            "--questions, in which {COLUMN} stands for a row's cell"
        )
    specs = msgspec.Raw(read_specs(path, "questions"))
    if names := placeholders(specs):
        tables = [Table(it, [*state, *names], encoding) for it in files]
        if any(map(tables[0].has, names)) or re.search(rb'"criteria": *"\{', bytes(specs)):
            default_state = [*filter(tables[0].has, {STATE_COLUMN} - {*names})]
            return RowTemplate(path, {"questions": _decode(specs)}, tables, default_state)
    return RequestTemplate(path, "questions")


def _from_columns(tables: list[Table], state: Sequence[str]) -> "RowTemplate | None":
    table = tables[0]

    def first_of(names: Sequence[str]) -> list[str]:
        return [*filter(table.has, names)][:1]

    if table.has("questions") or not table.columns:  # for which the table has its own error
        request = {it: f"{{{it}}}" for it in ("questions", *filter(table.has, OTHER_MEMBERS))}
        return RowTemplate(table.path, request, tables, [STATE_COLUMN])
    listed = first_of(CHOICES_COLUMNS)
    lettered = [*takewhile(table.has, string.ascii_uppercase)]
    if not table.has("question") or not (listed or len(lettered) > 1):
        return None
    criteria = f"{{{listed[0]}}}" if listed else [f"{{{name}}}" for name in lettered]
    question, context = {"type": "choice", "criteria": criteria}, state or first_of(CONTEXT_COLUMNS)
    if context:
        question["instructions"] = "{question}"
    log.info(
        "%s: each row's `question` is asked%s, with the options in `%s`",
        *(table.path, f" about its `{'`, `'.join(context)}`" * bool(context)),
        "`, `".join(listed or lettered),
    )
    members = {"questions": {"answer": question}}
    template = RowTemplate(table.path, members, tables, context or ["question"])
    template.default_labels = {"answer": (first_of(ANSWER_COLUMNS) or ANSWER_COLUMNS)[0]}
    return template


class RowTemplate(RequestTemplate):
    """A request with placeholders. `questions` has the first that a row asks under each id."""

    varies = True

    def __init__(
        self, path: Path, members: dict[str, Any], tables: list[Table], default_state: Sequence[str]
    ) -> None:
        self.path, self.key, self.members, self.fields = path, "questions", members, {}
        self.columns, self.default_state = placeholders(members), default_state
        self._variants: dict[str, dict[type, Question]] = {}
        self._other_options: set[str] = set()
        self.questions = {}
        for request in self._requests(tables):
            for id, question in request.questions.items():
                if _options(self.questions.setdefault(id, question)) != _options(question):
                    self._other_options.add(id)
                self._variants.setdefault(id, {}).setdefault(type(question), question)
            if len(self.questions) > MAX_QUESTIONS:
                raise SetupError(
                    f"{path}: its questions have over {MAX_QUESTIONS:,} ids; results are reported "
                    "by id, so give the same one in every row"
                )
        self.ids = [*self.questions]

    def fill(self, cells: Mapping[str, Any]) -> RowRequest:
        members = {key: _filled(it, cells) for key, it in self.members.items()}
        members = {key: from_json(it) for key, it in members.items() if not is_empty(it)}
        images, lettered = members.pop("images", []), {}
        if not isinstance(questions := members.get("questions"), dict):
            raise invalid("questions", "is not an object of questions by id; write it as JSON")
        members["questions"] = questions = dict(questions)
        for id, question in questions.items():
            if isinstance(question, dict) and question.get("type") in ("choice", "score"):
                criteria, listed = _criteria(f"questions.{id}.criteria", question)
                questions[id] = question | {"criteria": criteria}
                lettered[id] = listed
        # A path or a URL has a dot, and base64 has none.
        images = [
            {"base64": it} if isinstance(it, str) and not re.search("[.:]", it) else it
            for it in (images if isinstance(images, list) else [images])
        ]
        return RowRequest(
            members, _questions_in(encode({"state": "", **members})), lettered, images
        )

    def variants(self, name: str) -> list[Question | Field]:
        return [*self._variants[name].values()]

    def has_same_options(self, name: str) -> bool:
        return name not in self._other_options

    def _requests(self, tables: list[Table]) -> Iterator[RowRequest]:
        """Of the valid rows. The others fail when they are asked, unless there is no valid one."""
        first_error = None
        for table in tables:
            hint = f"; {self.path} names it in braces" * (self.path != tables[0].path)
            columns = {name: table.column(name, hint) for name in self.columns}
            for row in table.rows():
                try:
                    if row.error:
                        raise SystemOneError("INVALID_REQUEST", row.error)
                    yield self.fill({name: row.cells[index] for name, index in columns.items()})
                except SystemOneError as error:
                    first_error = first_error or f"{table.path}, row {row.number}: {error}"
        if not self.questions:
            raise SetupError(first_error or f"{tables[0].path}: has no rows")


def _questions_in(body: bytes) -> dict[str, Question]:
    check_limits(decoded := decode(body, SCHEMA_LIMITS), SCHEMA_LIMITS)
    questions: dict[str, Question] = decoded.request.questions
    return questions


def _options(question: Question) -> tuple[type, list[Any]]:
    return type(question), [*question.criteria] if isinstance(question, Choice | Score) else []


def _filled(node: Any, cells: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps a cell's list or object. A cell is not searched."""
    if isinstance(node, dict):
        asked = PLACEHOLDER.fullmatch(to_text(node.get("instructions")))
        if asked and is_empty(cells[asked[1]]):
            raise invalid(asked[1], "is empty; fill it in")
        return {to_text(_filled(key, cells)): _filled(it, cells) for key, it in node.items()}
    if isinstance(node, list):
        return [_filled(it, cells) for it in node]
    if not isinstance(node, str):
        return node
    if (alone := PLACEHOLDER.fullmatch(node)) and isinstance(cells[alone[1]], dict | list):
        return cells[alone[1]]
    return PLACEHOLDER.sub(lambda it: "" if is_empty(cell := cells[it[1]]) else to_text(cell), node)


def from_json(value: Any) -> Any:
    """A format without lists and objects holds them as text."""
    if isinstance(value, str):
        with suppress(msgspec.DecodeError, RecursionError):
            return _decode(value)
    return value


def _criteria(place: str, question: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """As a request has them, and the options by letter where they were a list."""
    given = question.get("criteria")
    given = _parse_list(place, given) if isinstance(given, str) else given
    if question["type"] == "score":
        return given, {}
    match given:
        case {"label": [*labels], "text": [*texts]}:
            pairs = [*zip(labels, texts, strict=False)]
        case [*items] if all(isinstance(it, dict) and {*it} == {"label", "text"} for it in items):
            pairs = [(it["label"], it["text"]) for it in items]
        case [*items]:
            pairs = [(_letter(index), it) for index, it in enumerate(items)]
        case _:
            return given, {}
    listed = {to_text(letter): "" if is_empty(it) else to_text(it) for letter, it in pairs}
    # Two options with the same text are one answer.
    return dict.fromkeys(filter(None, listed.values())), listed


def _letter(index: int) -> str:
    return string.ascii_uppercase[index] if index < len(string.ascii_uppercase) else f"#{index}"


def _parse_list(place: str, text: str) -> Any:
    if isinstance(parsed := from_json(text := text.strip()), dict | list):
        return parsed
    if not text.startswith(("[", "{")):
        if separator := next((it for it in "\n|;" if it in text), None):
            return [it.strip() for it in text.split(separator)]
    else:
        # NumPy puts no comma between two items, which Python would join.
        is_strings = not QUOTED.sub("", text).strip("[], \n")
        source = f"[{','.join(QUOTED.findall(text))}]" if is_strings else text
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(source)
    raise invalid(place, 'is not a list of options; write ["a", "b"], or a | b')
