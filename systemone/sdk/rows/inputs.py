"""The input files of a job. Each has its own format, and its own order of columns."""

import logging
from collections.abc import Collection, Sequence
from itertools import combinations
from pathlib import Path

from msgspec import Struct

from systemone.inputs.tables.reading import Table
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)

# The default, and where `feedback export` writes the state.
STATE_COLUMN = "state"


class InputFile(Struct):
    table: Table
    # The columns' positions, by the names that were given.
    state: dict[str, int]
    images: dict[str, int]


def open_inputs(
    paths: Sequence[Path],
    state: Sequence[str],
    images: Sequence[str],
    other_columns: Collection[str],
    encoding: str,
    state_flag: str,
) -> list[InputFile]:
    """A file without the `state` columns that another file has may use the default column."""
    defaults = [STATE_COLUMN] * (len(paths) > 1)
    wanted = [*state, *images, *other_columns, *defaults]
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
            )
        )
    return files
