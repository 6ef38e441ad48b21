"""Takes states from a pandas DataFrame or Series."""

import datetime
from typing import Any, Protocol

import numpy as np

from systemone.config.extras import require
from systemone.protocol.errors import invalid


class Frame(Protocol):
    """A DataFrame or a Series, in terms that type checkers follow without pandas installed."""

    @property
    def iloc(self) -> Any: ...

    @property
    def index(self) -> Any: ...

    def __len__(self) -> int: ...


def is_frame(states: object) -> bool:
    return hasattr(states, "iloc")


def states_of(frame: Any) -> list[Any]:
    """One column gives its cells. Several give an object for each row, as `batch` does."""
    pd = require("pandas", "pandas")
    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    names = [*map(str, frame.columns)]
    if not names or len(set(names)) < len(names):
        raise invalid("states", "the DataFrame needs at least one column, each with its own name")
    rows = ([_plain(pd, cell) for cell in row] for row in frame.itertuples(index=False, name=None))
    if len(names) == 1:
        return [str(cell) if isinstance(cell, int | float) else cell for (cell,) in rows]
    return [
        {name: "" if cell is None else cell for name, cell in zip(names, row, strict=True)}
        if any(cell is not None for cell in row)
        else None
        for row in rows
    ]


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
