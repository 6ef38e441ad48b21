"""A run's scores, as `eval --json` stores them and `eval --compare` reads them back."""

import logging
import math
from collections import defaultdict, deque
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from systemone.evals import scores
from systemone.evals.labelled import Labelled, Run
from systemone.evals.outcomes import outcomes_of
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import MAX_OPTIONS
from systemone.storage.versioned import read_versioned

log = logging.getLogger(__name__)

VERSION = 1

# `type`, `rows`, and for each score its number under NAME and its bounds under NAME_interval.
Sheet: TypeAlias = dict[str, Any]


class Rows(Struct):
    keys: Annotated[list[str], Meta(min_length=1)]
    outcomes: dict[str, list[float]]

    def __post_init__(self) -> None:
        if {len(values) for values in self.outcomes.values()} != {len(self.keys)}:
            raise ValueError("each outcome needs one number for each key")
        options = [*self.outcomes.get("label", ()), *self.outcomes.get("answer", ())]
        if not all(0 <= option < MAX_OPTIONS for option in options):
            raise ValueError("an option's index is out of range")
        try:
            scores.score(self.arrays())
        except KeyError as error:
            raise ValueError(f"the outcome {error} is missing") from error

    def arrays(self) -> scores.Outcomes:
        return {name: np.array(values) for name, values in self.outcomes.items()}


class Earlier(Struct):
    model: str
    fingerprint: str | None


class Evaluation(Struct, kw_only=True, omit_defaults=True):
    version: int
    model: str
    fingerprint: str | None
    file: str
    failed_rows: int
    compared_with: Earlier | None = None
    questions: dict[str, Sheet] = {}
    fields: dict[str, Sheet] = {}
    # For a later `--compare`. It holds no text of the rows.
    by_row: dict[str, Rows]

    @classmethod
    def of(cls, run: Run, earlier: "Evaluation | None" = None) -> "Evaluation":
        job, sheets, by_row = run.asker.job, {}, {}
        for name, examples in run.examples.items():
            asked = job.asked[name]
            outcomes = outcomes_of(asked, examples)
            sheet: Sheet = {"type": asked.__struct_config__.tag, "rows": len(examples)}
            if job.asked.questions:
                sheet["calibrated"] = name in run.calibrated
            sheets[name] = sheet | _entries(scores.with_intervals(outcomes))
            keys = [example.key for example in examples]
            by_row[name] = Rows(keys, {key: values.tolist() for key, values in outcomes.items()})
            if earlier:
                sheets[name] |= _compare(name, earlier.by_row.get(name), by_row[name])
        return cls(
            version=VERSION,
            model=run.identity.model,
            fingerprint=run.identity.fingerprint,
            file=job.table.path.name,
            failed_rows=len(run.failures),
            compared_with=Earlier(earlier.model, earlier.fingerprint) if earlier else None,
            questions=sheets if job.asked.questions else {},
            fields=sheets if job.asked.fields else {},
            by_row=by_row,
        )

    @property
    def sheets(self) -> dict[str, Sheet]:
        return self.questions | self.fields

    def check_overlap(self, labelled: Labelled, path: str) -> None:
        known = {(name, key) for name, rows in self.by_row.items() for key in rows.keys}
        if known.isdisjoint(labelled.keys()):
            raise SetupError(
                f"{path}: shares no row with {labelled.job.table.path}; "
                "two runs are paired where the id, the state and the label are the same"
            )

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def read_evaluation(path: Path) -> Evaluation:
    return read_versioned(path, Evaluation, VERSION, "an evaluation", "systemone eval --json")


def scores_in(sheet: Sheet) -> list[str]:
    return [name for name in sheet if f"{name}_interval" in sheet and not name.endswith("_change")]


def _entries(found: dict[str, tuple[float, scores.Interval]], suffix: str = "") -> Sheet:
    entries: Sheet = {}
    for name, (value, interval) in found.items():
        defined = not math.isnan(value)
        entries[name + suffix] = value if defined else None
        entries[f"{name}{suffix}_interval"] = interval if defined else None
    return entries


def _compare(name: str, before: Rows | None, after: Rows) -> Sheet:
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, key in enumerate(before.keys if before else ()):
        places[key].append(place)
    pairs = [(places[key].popleft(), place) for place, key in enumerate(after.keys) if places[key]]
    if len(pairs) < len(after.keys):
        log.warning("The earlier run has %s of `%s`'s %s rows", len(pairs), name, len(after.keys))
    if before is None or not pairs:
        return {"paired_rows": 0}
    old, new = np.array(pairs).T
    found = scores.changes(scores.take(before.arrays(), old), scores.take(after.arrays(), new))
    return {"paired_rows": len(pairs), **_entries(found, "_change")}
