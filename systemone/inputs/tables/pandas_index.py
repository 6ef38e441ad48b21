"""Keeps the index of a Parquet file that pandas wrote.

pandas stores an index such as 1, 2, 3 only as a range in the file's metadata, not as a column.
"""

import json
from typing import Any

UNNAMED = "__index_level_0__"


class PandasIndex:
    def __init__(self, schema: Any, *, has_gaps: bool) -> None:
        """`has_gaps` says that empty rows are skipped, which shifts even the default index."""
        self._metadata: dict[str, Any] = schema.pandas_metadata or {}
        # The name of the column that holds the range, if one must be added.
        self.column: str | None = None
        match self._metadata.get("index_columns"):
            case [{"kind": "range", "name": name, "start": int(start), "step": int(step)}]:
                if has_gaps or (name, start, step) != (None, 0, 1):
                    self._start, self._step = start, step
                    self._add_column(name, schema.names)

    def value(self, row_number: int) -> int:
        return self._start + self._step * (row_number - 1)

    def metadata(self) -> dict[str, str]:
        """For a Parquet output, so that pandas restores the index and the columns' dtypes."""
        # The added columns have text names, whatever type the input's names had.
        kept: dict[str, Any] = self._metadata | {"column_indexes": []}
        return {"pandas": json.dumps(kept)} if self._metadata else {}

    def _add_column(self, name: Any, taken: list[str]) -> None:
        self.column = UNNAMED if name is None or str(name) in taken else str(name)
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        described = {"name": name, "field_name": self.column, **types}
        self._metadata["index_columns"] = [self.column]
        self._metadata["columns"] = [*self._metadata.get("columns", []), described]
