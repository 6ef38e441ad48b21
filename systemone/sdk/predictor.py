"""A callable for Ray Data's `map_batches`. It needs nothing of Ray itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import pyarrow as pa

from systemone.config.extras import require
from systemone.inputs.tables.cells import deduplicate_names
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.messages import suggest
from systemone.sdk.api import Where
from systemone.sdk.blocking import SystemOne


class BatchPredictor:
    """Adds the columns of `systemone batch` to each batch of a table.

    `state` names the columns that the model reads. Each instance loads a model, unless it is given
    a `url`. A row that fails gets an `error`; a failure that every row would get is raised.
    """

    def __init__(
        self,
        state: str | Sequence[str],
        questions: Any = None,
        *,
        fields: Any = None,
        probabilities: bool = False,
        options: Mapping[str, Any] | None = None,
        model: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        """`options` are those of `decide_many` or `extract_many`."""
        if (questions is None) == (fields is None):
            raise SetupError("give either `questions` or `fields`")
        self._state = [state] if isinstance(state, str) else list(state)
        self._pandas, one = require("pandas", "pandas"), SystemOne(model, **where)
        many, asked = (one.extract_many, fields) if fields else (one.decide_many, questions)
        self._answer: Callable[[Any], Any] = lambda states: many(
            states, asked, progress=False, **(options or {})
        )
        # A batch whose rows all fail would not show which questions have `accept`.
        self._dtypes = {
            name: dtype
            for name, dtype in self._answer(self._pandas.Series(["."])).dtypes.items()
            if name != "decision_id" and (probabilities or ".probabilities." not in str(name))
        }

    def __call__(self, batch: Any) -> Any:
        """Takes a batch in any of Ray's formats, and gives an Arrow table."""
        table = pa.table(batch)
        for name in set(self._state) - set(table.column_names):
            raise SetupError(f"state: `{name}` is no column; {suggest(name, table.column_names)}")
        answers = self._answer(table.select(self._state).to_pandas(integer_object_nulls=True))
        if failure := answers.attrs.get("failure"):
            raise SystemOneError(*failure)
        answers = answers.reindex(columns=list(self._dtypes)).astype(self._dtypes)
        added = pa.Table.from_pandas(answers, preserve_index=False)
        names = deduplicate_names([*table.column_names, *added.column_names])
        return pa.table([*table.columns, *added.columns], names)
