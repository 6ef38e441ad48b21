"""A job's input files, and the request for each of their rows.

Each file has its own format, and its own order of columns.
"""

import base64
import dataclasses
import datetime
import hashlib
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from systemone.config.versioned import fingerprint
from systemone.config.yaml_files import read_as_json
from systemone.inputs.pdf import Pdf
from systemone.inputs.tables.cells import (
    FormattedNumber,
    Row,
    UnusableCell,
    encode,
    is_empty,
    problem_with,
    to_text,
)
from systemone.inputs.tables.reading import Table
from systemone.protocol import strict_json
from systemone.protocol.errors import SetupError, SystemOneError, invalid
from systemone.protocol.fields import ExtractRequest, Field
from systemone.protocol.schema import Question
from systemone.sdk.encoding import SCHEMA_LIMITS
from systemone.tasks.registry import check_limits, decode

log = logging.getLogger(__name__)

# The default, and where `feedback export` writes the state.
STATE_COLUMN = "state"
MAX_IMAGE_FILE_BYTES = 32 << 20
# A column's name in braces, inside a question's text.
PLACEHOLDER = re.compile(r"(?<!\{)\{([^\W\d][\w .-]*)\}(?!\})")


class InputFile(Struct):
    table: Table
    # The columns' positions, by the names that were given.
    state: dict[str, int]
    images: dict[str, int]
    # Those that a row's own questions are made of.
    parts: dict[str, int]


class RowRequest(Struct):
    """A row's request without its state."""

    members: dict[str, Any]
    questions: dict[str, Question]
    # For a choice whose options were given as a list: each one's name, by its letter.
    lettered: dict[str, dict[str, str]] = {}
    # Paths, or images as a request has them.
    images: list[Any] = []


def _open_inputs(
    paths: Sequence[Path],
    state: Sequence[str],
    images: Sequence[str],
    other_columns: Collection[str],
    encoding: str,
    state_flag: str,
    parts: Sequence[str],
) -> list[InputFile]:
    """A file without the `state` columns that another file has may use the default column."""
    defaults = [STATE_COLUMN] * (len(paths) > 1)
    wanted = [*state, *images, *parts, *other_columns, *defaults]
    tables = [Table(path, wanted, encoding) for path in paths]
    for one, other in combinations(tables, 2):
        if one.sha256 == other.sha256:  # its rows would count twice as evidence
            raise SetupError(f"{other.path}: has the same content as {one.path}; give it once")
    is_named_anywhere = any(all(map(table.has, state)) for table in tables)
    files = []
    for table in tables:
        own = state
        if is_named_anywhere and not all(map(table.has, state)) and table.has(STATE_COLUMN):
            log.info("%s: the states are taken from its column `%s`", table.path, STATE_COLUMN)
            own = [STATE_COLUMN]
        files.append(
            InputFile(
                table,
                {name: table.column(name, f"; name it with {state_flag}") for name in own},
                {name: table.column(name, "; name it with --image") for name in images},
                {name: table.column(name) for name in parts},
            )
        )
    return files


def read_specs(path: Path, key: str) -> bytes:
    """The JSON of the `questions` or the `fields` in a file, which may hold a whole request."""
    try:
        content = read_as_json(path)
        inner = dict(strict_json.parse_object(content)).get(key)
        # `questions` may also be the id of a question.
        if isinstance(inner, strict_json.Pairs) and not _has_type(inner):
            content = bytes(strict_json.members(content)[key])
    except SystemOneError as error:
        raise SetupError(f"{path}: {error.message.removeprefix('body: ')}") from error
    return msgspec.json.format(content, indent=-1)


def placeholders(specs: Any) -> list[str]:
    text = encode(msgspec.json.Decoder(float_hook=str).decode(encode(specs))).decode()  # unescaped
    return [*dict.fromkeys(PLACEHOLDER.findall(text))]


class RequestTemplate:
    """The part of the request that is the same for every row: `--questions` or `--fields`."""

    # For the message about a missing column.
    state_flag = "--state"
    locale: str | None = None
    # Whether each row has questions of its own, and the columns that they are made of.
    varies = False
    columns: Sequence[str] = ()
    # What is read where no flag names a column: the state's, and by id the labels'.
    default_state: Sequence[str] = (STATE_COLUMN,)
    default_labels: Mapping[str, str] = {}

    def __init__(
        self,
        path: Path,
        key: str,
        reference_date: datetime.date | None = None,
        locale: str | None = None,
        specs: bytes | None = None,
    ) -> None:
        """`specs` stands for the content of the file at `path`."""
        self.path, self.key, self.locale = path, key, locale
        self.members: dict[str, Any] = {key: msgspec.Raw(specs or read_specs(path, key))}
        if reference_date:
            self.members["reference_date"] = reference_date
        if locale:
            self.members["options"] = {"locale": locale}
        try:
            decoded = decode(encode({"state": "", **self.members}), SCHEMA_LIMITS)
            check_limits(decoded, SCHEMA_LIMITS)
        except SystemOneError as error:
            raise SetupError(f"{path}: {error.message.removeprefix('body: ')}") from error
        request = decoded.request
        self.questions: dict[str, Question] = getattr(request, "questions", {})
        self.fields: dict[str, Field] = (
            request.fields if isinstance(request, ExtractRequest) else {}
        )
        self.ids = [*self.questions, *self.fields]

    def __getitem__(self, name: str) -> Question | Field:
        return self.questions[name] if self.questions else self.fields[name]

    def fill(self, cells: Mapping[str, Any]) -> RowRequest:
        """`cells` has a row's `columns`. An invalid row raises the error that a server would."""
        return RowRequest(self.members, self.questions)

    def variants(self, name: str) -> list[Question | Field]:
        """One of each type that the rows ask under this id."""
        return [self[name]]

    def has_same_options(self, name: str) -> bool:
        return True


class BatchJob:
    def __init__(
        self,
        files: Sequence[Path],
        template: RequestTemplate,
        state: Sequence[str] = (),
        images: Sequence[str] = (),
        encoding: str = "utf-8",
        other_columns: Collection[str] = (),
        pdfs: Pdf | None = None,
    ) -> None:
        """`pdfs` has the options for reading PDFs, and as its source the column of their paths."""
        self._pdfs = pdfs
        self._last_filled: tuple[Row, RowRequest] | None = None
        state = [pdfs.name] if pdfs else state or (() if images else template.default_state)
        self.template = template
        flag = "--pdf" if pdfs else template.state_flag
        self._files = _open_inputs(
            files, state, images, other_columns, encoding, flag, template.columns
        )
        self.tables = [file.table for file in self._files]
        if not template.varies:
            self._check_placeholders()
        # Fields count relative dates from it by default. A resumed run sets it back.
        self.today = datetime.date.today()
        # For messages, and for the resume journal.
        self.name = ", ".join(map(str, files))
        self.sha256 = ",".join(table.sha256 for table in self.tables)
        columns = [part for file in self._files for part in (file.state, file.images)]
        self.digest = fingerprint(encode([template.members, *columns, encoding]))
        if template.varies:
            self.digest = fingerprint(self.digest, [file.parts for file in self._files])
        if pdfs:
            self.digest = fingerprint(self.digest, pdfs.pages, pdfs.combine, pdfs.render)

    @property
    def has_pdfs(self) -> bool:
        return self._pdfs is not None

    @property
    def has_images(self) -> bool:
        return bool(self._files[0].images) or "images" in self.template.columns

    @property
    def reads_files(self) -> bool:
        return self.has_images or self.has_pdfs

    @property
    def fixed_questions(self) -> dict[str, Question] | None:
        """All that is asked, where that is the same in each row."""
        return None if self.template.varies else self.template.questions

    @property
    def members(self) -> dict[str, Any]:
        """What every row's request has."""
        dated = {"reference_date": self.today} if self.template.fields else {}
        return dated | self.template.members

    def rows(self) -> Iterator[Row]:
        for position, table in enumerate(self.tables):
            for row in table.rows():
                row.file = position
                yield row

    def place(self, row: Row) -> str:
        return f"{self.tables[row.file].path}, row {row.number}"

    def file_of(self, row: Row) -> str | None:
        """None if there is only one file, so that a row's number identifies it."""
        return str(self.tables[row.file].path) if len(self.tables) > 1 else None

    def short_place(self, row: Row) -> str:
        return self.place(row) if len(self.tables) > 1 else f"row {row.number}"

    def state(self, row: Row) -> Any:
        """One column gives its text, and several give an object under the names that were given."""
        values = {name: row.cells[index] for name, index in self._files[row.file].state.items()}
        if len(values) > 1:
            return {name: _as_shown(value) for name, value in values.items()}
        value = next(iter(values.values()), None)
        return (
            value if isinstance(value, dict | list) else to_text(None if is_empty(value) else value)
        )

    def request(self, row: Row) -> RowRequest:
        if self._last_filled is None or self._last_filled[0] is not row:
            self._last_filled = row, self.template.fill(self.question_cells(row))
        return self._last_filled[1]

    def question_cells(self, row: Row) -> dict[str, Any]:
        return {name: row.cells[index] for name, index in self._files[row.file].parts.items()}

    def images(self, row: Row) -> list[Any]:
        cells = (row.cells[index] for index in self._files[row.file].images.values())
        named = [to_text(cell).strip() for cell in cells if not is_empty(cell)]
        return named + self.request(row).images

    def columns_shown(self, file: int) -> set[int]:
        """The positions of the columns whose text the model reads."""
        return {*self._files[file].state.values(), *self._files[file].parts.values()}

    def files(self, row: Row) -> list[Path]:
        """The row's PDF or image files, as far as they exist."""
        found = []
        with suppress(SystemOneError):
            self.check(row)
            for name in [to_text(self.state(row)).strip()] if self._pdfs else self.images(row):
                if not _is_inline(name):
                    found.append(self._find(name, row))
        return found

    def files_digest(self, row: Row) -> str:
        sums = []
        for path in self.files(row):
            with suppress(OSError), path.open("rb") as file:
                sums.append(hashlib.file_digest(file, "sha256").hexdigest())
        return fingerprint(sums)

    def check(self, row: Row) -> None:
        """An invalid row raises the error that a server would return."""
        if row.error:
            raise SystemOneError("INVALID_REQUEST", row.error)
        file = self._files[row.file]
        for name, index in (file.state | file.images | file.parts).items():
            if problem := problem_with(row.cells[index]):
                raise invalid(name, problem)
        request, read = self.request(row), file.state | file.images
        # A row's own question may say all that there is to say.
        is_asked = self.template.varies and any(
            it.instructions for it in request.questions.values()
        )
        if not (is_asked or request.images) and all(is_empty(row.cells[i]) for i in read.values()):
            raise invalid(", ".join(read or file.parts), "is empty; fill it in")

    def body(self, row: Row, **extra: Any) -> bytes:
        self.check(row)
        request = {"state": self.state(row), **self.members, **self.request(row).members, **extra}
        if images := self.images(row):
            request["images"] = [self._load(image, row) for image in images]
        return encode(request)

    def pdf(self, row: Row) -> Pdf:
        assert self._pdfs is not None
        self.check(row)
        name = to_text(self.state(row)).strip()
        return dataclasses.replace(self._pdfs, source=self._find(name, row))

    def _check_placeholders(self) -> None:
        template = self.template
        for name in placeholders(template.members.get(template.key)):
            if any(table.has(name) for table in self.tables):
                raise SetupError(
                    f"{template.path}: `{{{name}}}` names a column, and only the questions of "
                    "batch, eval and compare are filled in from each row; give the column with "
                    "--state, and leave the placeholder out"
                )
            if template.questions:
                log.warning(
                    "%s: `{%s}` names no column, so it is sent as text", template.path, name
                )

    def _find(self, name: str, row: Row) -> Path:
        try:
            beside = self.tables[row.file].path.parent / Path(name).expanduser()
            path = beside if beside.is_file() else Path(name)
            if path.is_file():
                return path
        except (OSError, RuntimeError) as error:
            raise invalid(name, f"cannot be read: {error}") from error
        hint = "give a path from the table's folder, or from the current one"
        raise invalid(name, f"is not a file; {hint}")

    def _load(self, image: Any, row: Row) -> Any:
        if _is_inline(image):
            return image
        path = self._find(image, row)
        try:
            if path.stat().st_size > MAX_IMAGE_FILE_BYTES:
                raise invalid(image, f"is over {MAX_IMAGE_FILE_BYTES:,} bytes; shrink it")
            return base64.b64encode(path.read_bytes()).decode()
        except OSError as error:
            raise invalid(image, f"cannot be read: {error}") from error


def _is_inline(image: Any) -> bool:
    return not isinstance(image, str) or image[:8].lower().startswith(
        ("http://", "https://", "data:")
    )


def _as_shown(cell: Any) -> Any:
    is_shown_as_text = isinstance(cell, FormattedNumber | UnusableCell)
    return "" if is_empty(cell) else to_text(cell) if is_shown_as_text else cell


def _has_type(pairs: strict_json.Pairs) -> bool:
    return isinstance(dict(pairs).get("type"), str)
