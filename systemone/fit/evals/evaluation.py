"""A run's metrics, as `eval --json` stores them and `eval --compare` reads them back."""

import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from systemone.config.versioned import read_versioned
from systemone.fit.evals import metrics
from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.field_labels import canonical_value
from systemone.fit.evals.metrics import FIELD_PROPORTIONS, Outcomes, question_outcomes
from systemone.fit.evals.predictions import EvalRun, Example, Failure
from systemone.protocol.errors import SetupError
from systemone.protocol.fields import EstimateField, Field, record_fields
from systemone.protocol.schema import MAX_TAXONOMY_OPTIONS, Question, Score

log = logging.getLogger(__name__)

VERSION = 1

# `type`, `rows`, and for each metric its number under NAME and its bounds under NAME_interval.
MetricResults: TypeAlias = dict[str, Any]


class RowOutcomes(Struct, omit_defaults=True):
    keys: Annotated[list[str], Meta(min_length=1)]
    outcomes: dict[str, list[float]]
    # The row numbers, as in messages and the report. Files of the first release have none.
    rows: list[int] = []
    # Each row's file, where the run has several.
    files: list[str] = []

    def __post_init__(self) -> None:
        if {len(values) for values in self.outcomes.values()} != {len(self.keys)}:
            raise ValueError("each outcome needs one number for each key")
        options = [*self.outcomes.get("label", ()), *self.outcomes.get("answer", ())]
        if not all(0 <= option < MAX_TAXONOMY_OPTIONS for option in options):
            raise ValueError("an option's index is out of range")
        try:
            metrics.compute_metrics(self.arrays())
        except KeyError as error:
            raise ValueError(f"the outcome {error} is missing") from error

    def arrays(self) -> metrics.Outcomes:
        return {name: np.array(values) for name, values in self.outcomes.items()}


class ComparedRun(Struct):
    model: str
    fingerprint: str | None


class Evaluation(Struct, kw_only=True, omit_defaults=True):
    version: int
    model: str
    fingerprint: str | None
    file: str
    failed_rows: int
    failures: list[Failure] = []
    compared_with: ComparedRun | None = None
    questions: dict[str, MetricResults] = {}
    fields: dict[str, MetricResults] = {}
    # For a later `--compare`. It holds no text of the rows.
    by_row: dict[str, RowOutcomes]

    @classmethod
    def of(cls, run: EvalRun, baseline: "Evaluation | None" = None) -> "Evaluation":
        job, results, by_row = run.runner.job, {}, {}
        for name, examples in run.examples.items():
            spec = job.template[name]
            outcomes = outcomes_of(spec, examples)
            result: MetricResults = {"type": spec.__struct_config__.tag, "rows": len(examples)}
            if job.template.questions or name in run.calibrated:
                result["calibrated"] = name in run.calibrated
            results[name] = result | _entries(metrics.with_intervals(outcomes))
            keys = [example.key for example in examples]
            lists = {key: values.tolist() for key, values in outcomes.items()}
            files = [example.file for example in examples if example.file]
            by_row[name] = RowOutcomes(keys, lists, [example.row for example in examples], files)
            if baseline:
                results[name] |= _compare(name, baseline.by_row.get(name), by_row[name])
        return cls(
            version=VERSION,
            model=run.identity.model,
            fingerprint=run.identity.fingerprint,
            file=", ".join(table.path.name for table in job.tables),
            failed_rows=len(run.failures),
            failures=run.failures,
            compared_with=ComparedRun(baseline.model, baseline.fingerprint) if baseline else None,
            questions=results if job.template.questions else {},
            fields=results if job.template.fields else {},
            by_row=by_row,
        )

    @property
    def results(self) -> dict[str, MetricResults]:
        return self.questions | self.fields

    def check_overlap(self, dataset: LabelledDataset, path: str) -> None:
        known = {(name, key) for name, rows in self.by_row.items() for key in rows.keys}
        if known.isdisjoint(dataset.keys()):
            raise SetupError(
                f"{path}: shares no row with {dataset.job.name}; "
                "two runs are paired where the id, the state and the label are the same"
            )

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def read_evaluation(path: Path) -> Evaluation:
    return read_versioned(path, Evaluation, VERSION, "an evaluation", "systemone eval --json")


def metrics_in(result: MetricResults) -> list[str]:
    return [
        name for name in result if f"{name}_interval" in result and not name.endswith("_change")
    ]


def _entries(found: dict[str, tuple[float, metrics.Interval]], suffix: str = "") -> MetricResults:
    entries: MetricResults = {}
    for name, (value, interval) in found.items():
        defined = not math.isnan(value)
        entries[name + suffix] = value if defined else None
        entries[f"{name}{suffix}_interval"] = interval if defined else None
    return entries


def _compare(name: str, before: RowOutcomes | None, after: RowOutcomes) -> MetricResults:
    positions: defaultdict[str, deque[int]] = defaultdict(deque)
    for position, key in enumerate(before.keys if before else ()):
        positions[key].append(position)
    pairs = [
        (positions[key].popleft(), position)
        for position, key in enumerate(after.keys)
        if positions[key]
    ]
    if len(pairs) < len(after.keys):
        log.warning("The earlier run has %s of `%s`'s %s rows", len(pairs), name, len(after.keys))
    if before is None or not pairs:
        return {"paired_rows": 0}
    old, new = np.array(pairs).T
    found = metrics.changes(metrics.take(before.arrays(), old), metrics.take(after.arrays(), new))
    return {"paired_rows": len(pairs), **_entries(found, "_change")}


QUESTION_METRICS = [
    "accuracy",
    "log_loss",
    "ece",
    "brier",
    "macro_f1",
    "coverage",
    "accepted_error",
]


def metric_names(spec: Question | Field) -> list[str]:
    """Known before a row is asked. `coverage` and `accepted_error` also need a threshold."""
    if isinstance(spec, Question):
        return QUESTION_METRICS + ["mean_error"] * isinstance(spec, Score)
    if isinstance(spec, EstimateField):
        return ["mean_error", "within_p10_p90"]
    names = ["accuracy", *FIELD_PROPORTIONS, "coverage", "accepted_error"]
    return names + ["row_f1"] * bool(record_fields(spec))


def outcomes_of(spec: Question | Field, examples: Sequence[Example]) -> Outcomes:
    labels = [example.label for example in examples]
    if isinstance(spec, Question):
        probabilities = np.array([example.answer for example in examples])
        outcomes = question_outcomes(
            probabilities, np.array(labels), is_scale=isinstance(spec, Score)
        )
        return outcomes | _accepted(examples)
    if isinstance(spec, EstimateField):
        value, low, high = (
            np.array([canonical_value(spec, getattr(example.answer, part)) for example in examples])
            for part in ("value", "p10", "p90")
        )
        truth = np.array(labels, float)
        within = (low <= truth) & (truth <= high)
        return {"error": np.abs(value - truth).mean(axis=1), "within": within.mean(axis=1)}
    values = [canonical_value(spec, example.answer.value) for example in examples]
    outcomes = {
        "exact": np.array([a == b for a, b in zip(values, labels, strict=True)], float),
        "label_null": np.array([label is None for label in labels], float),
        "answer_null": np.array([value is None for value in values], float),
    }
    if record_fields(spec):
        pairs = [(Counter(a or ()), Counter(b or ())) for a, b in zip(values, labels, strict=True)]
        outcomes["right_rows"] = np.array([(a & b).total() for a, b in pairs], float)
        outcomes["rows"] = np.array([(a + b).total() for a, b in pairs], float)
    return outcomes | _accepted(examples)


def _accepted(examples: Sequence[Example]) -> Outcomes:
    if examples[0].accept is None:
        return {}
    return {"accept": np.array([bool(example.accept) for example in examples], float)}
