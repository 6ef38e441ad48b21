"""A run's metrics, as `eval --json` stores them and `eval --compare` reads them back."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from systemone.config.versioned import read_versioned
from systemone.engines.machine import describe_machine
from systemone.fit.evals import metrics
from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.field_labels import canonical_value
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import FIELD_PROPORTIONS, Outcomes
from systemone.fit.evals.predictions import EvalRun, Example, Failure
from systemone.inputs.tables.cells import encode
from systemone.protocol.errors import SetupError
from systemone.protocol.fields import EstimateField, Field, record_fields
from systemone.protocol.schema import MAX_TAXONOMY_OPTIONS, Question, Score
from systemone.sdk.rows.job import RequestTemplate
from systemone.service.local import Local

VERSION = 1
ANSWER_METRICS = ("accuracy", "log_loss", "ece", "brier", "macro_f1", "changed_when_reversed")
THRESHOLD_METRICS = ("coverage", "accepted_error")

# `type`, `rows`, and for each metric its number under NAME and its bounds under NAME_interval.
# Under `options`, a question has the same for each option.
MetricResults: TypeAlias = dict[str, Any]


class RowOutcomes(Struct, omit_defaults=True):
    keys: Annotated[list[str], Meta(min_length=1)]
    outcomes: dict[str, list[float]]
    # The row numbers, as in messages and the report. Files of the first release have none.
    rows: list[int] = []
    # Each row's file, where the run has several.
    files: list[str] = []
    # The keys of the rows that were left out, since a classifier was trained on them.
    training_keys: list[str] = []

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
    # Where classifiers were loaded: those that answered, and the model if it did too.
    answered_by: list[str] = []
    fingerprint: str | None
    file: str
    failed_rows: int
    failures: list[Failure] = []
    compared_with: ComparedRun | None = None
    # What was asked of which data and which model, as `describe_run` gives it.
    provenance: dict[str, Any] = {}
    questions: dict[str, MetricResults] = {}
    fields: dict[str, MetricResults] = {}
    # For a later `--compare`. It holds no text of the rows.
    by_row: dict[str, RowOutcomes]

    @classmethod
    def of(cls, run: EvalRun, baseline: "Evaluation | None" = None) -> "Evaluation":
        job, results, by_row = run.runner.job, {}, {}
        for name in job.template.ids:
            examples, known = run.examples.get(name, []), run.training_rows.get(name, [])
            if not (examples or known):
                continue
            kinds = sorted({str(it.spec.__struct_config__.tag) for it in examples + known})
            result: MetricResults = {"type": " or ".join(kinds), "rows": len(examples)}
            results[name] = result
            if job.template.questions or name in run.calibrated:
                result["calibrated"] = name in run.calibrated
            if known:
                result["training_rows"] = len(known)
            if examples:
                by_row[name] = _row_outcomes(examples, known)
                result |= _score(job.template, name, by_row[name].arrays())
                if baseline:
                    result |= _compare(baseline.by_row.get(name), by_row[name])
        return cls(
            version=VERSION,
            model=run.identity.model,
            answered_by=sorted(run.answered_by),
            fingerprint=run.identity.fingerprint,
            file=", ".join(table.path.name for table in job.tables),
            failed_rows=len(run.failures),
            failures=[*run.failures.values()],
            compared_with=ComparedRun(baseline.model, baseline.fingerprint) if baseline else None,
            provenance=describe_run(run),
            questions=results if job.template.questions else {},
            fields=results if job.template.fields else {},
            by_row=by_row,
        )

    @property
    def subject(self) -> str:
        return " and ".join(self.answered_by) or self.model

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


def describe_run(run: EvalRun) -> dict[str, Any]:
    """Of a server, only the fingerprint is known."""
    job, backend = run.runner.job, run.runner.backend
    return {
        "sha256": {str(table.path): table.sha256 for table in job.tables},
        "request": msgspec.Raw(encode(job.members)),
        "machine": describe_machine(),
        **(backend.describe() if isinstance(backend, Local) else {}),
    }


def read_evaluation(path: Path) -> Evaluation:
    return read_versioned(path, Evaluation, VERSION, "an evaluation", "systemone eval --json")


def metrics_in(result: MetricResults) -> list[str]:
    return [
        name for name in result if f"{name}_interval" in result and not name.endswith("_change")
    ]


def metric_names(template: RequestTemplate, name: str) -> list[str]:
    """Known before a row is asked. Some also need a threshold, or --reverse."""
    if isinstance(spec := template[name], EstimateField):
        return ["mean_error", "within_p10_p90"]
    if not isinstance(spec, Question):
        return ["accuracy", *FIELD_PROPORTIONS, *THRESHOLD_METRICS] + ["row_f1"] * bool(
            record_fields(spec)
        )
    names = [*ANSWER_METRICS, *THRESHOLD_METRICS]
    names += ["mean_error"] * all(isinstance(it, Score) for it in template.variants(name))
    if template.has_same_options(name):
        return [*names, *metrics.OPTION_METRICS]
    return [it for it in names if it != "macro_f1"]


def _score(template: RequestTemplate, name: str, outcomes: Outcomes) -> MetricResults:
    names = metric_names(template, name)
    result = _entries(
        {key: it for key, it in metrics.with_intervals(outcomes).items() if key in names}
    )
    if isinstance(question := template[name], Question) and template.has_same_options(name):
        options, rows = option_names(question), Counter(outcomes["label"].tolist())
        result["options"] = {
            options[index]: {"rows": rows[index], **_entries(found)}
            for index, found in metrics.by_option(outcomes).items()
        }
    return result


def _entries(
    found: Mapping[str, tuple[float, metrics.Interval | None]], suffix: str = ""
) -> MetricResults:
    entries: MetricResults = {}
    for name, (value, interval) in found.items():
        defined = not math.isnan(value)
        entries[name + suffix] = value if defined else None
        entries[f"{name}{suffix}_interval"] = interval if defined else None
    return entries


def _compare(before: RowOutcomes | None, after: RowOutcomes) -> MetricResults:
    """`unpaired_rows` are those of either run, less those that the other knew as training rows."""
    if before is None:
        return {"paired_rows": 0, "unpaired_rows": len(after.keys)}
    positions: defaultdict[str, deque[int]] = defaultdict(deque)
    for position, key in enumerate(before.keys):
        positions[key].append(position)
    pairs = [
        (positions[key].popleft(), position)
        for position, key in enumerate(after.keys)
        if positions[key]
    ]
    earlier, later = Counter(before.keys), Counter(after.keys)
    gone = earlier - later - Counter(after.training_keys)
    added = later - earlier - Counter(before.training_keys)
    # A row whose label has changed is both.
    counts = {"paired_rows": len(pairs), "unpaired_rows": max(gone.total(), added.total())}
    if not pairs:
        return counts
    old, new = np.array(pairs).T
    found = metrics.changes(metrics.take(before.arrays(), old), metrics.take(after.arrays(), new))
    return counts | _entries(found, "_change")


def _row_outcomes(examples: Sequence[Example], training_rows: Sequence[Example]) -> RowOutcomes:
    spec = examples[0].spec
    outcomes = _of_question(examples) if isinstance(spec, Question) else _of_field(spec, examples)
    for name in ("accept", "changed"):
        flags = [getattr(example, name) for example in examples]
        if any(flag is not None for flag in flags):
            outcomes[name] = np.array([*map(bool, flags)], float)
    return RowOutcomes(
        keys=[example.key for example in examples],
        outcomes={name: values.tolist() for name, values in outcomes.items()},
        rows=[example.row for example in examples],
        files=[example.file for example in examples if example.file],
        training_keys=[example.key for example in training_rows],
    )


def _of_question(examples: Sequence[Example]) -> Outcomes:
    probabilities = metrics.padded([example.answer for example in examples])
    labels = np.array([example.label for example in examples])
    is_scale = all(isinstance(example.spec, Score) for example in examples)
    return metrics.question_outcomes(probabilities, labels, is_scale=is_scale)


def _of_field(field: Field, examples: Sequence[Example]) -> Outcomes:
    labels = [example.label for example in examples]
    if isinstance(field, EstimateField):
        value, low, high = (
            np.array([canonical_value(field, getattr(it.answer, part)) for it in examples])
            for part in ("value", "p10", "p90")
        )
        truth = np.array(labels, float)
        within = (low <= truth) & (truth <= high)
        return {"error": np.abs(value - truth).mean(axis=1), "within": within.mean(axis=1)}
    values = [canonical_value(field, example.answer.value) for example in examples]
    outcomes = {
        "exact": np.array([a == b for a, b in zip(values, labels, strict=True)], float),
        "label_null": np.array([label is None for label in labels], float),
        "answer_null": np.array([value is None for value in values], float),
    }
    if record_fields(field):
        pairs = [(Counter(a or ()), Counter(b or ())) for a, b in zip(values, labels, strict=True)]
        outcomes["right_rows"] = np.array([(a & b).total() for a, b in pairs], float)
        outcomes["rows"] = np.array([(a + b).total() for a, b in pairs], float)
    return outcomes
