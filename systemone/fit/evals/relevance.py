"""`calibrate --min-recall`: scores labelled queries and documents, and certifies a cut-off."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from systemone.fit.evals.dataset import LabelledDataset
from systemone.fit.evals.labels import TRUE
from systemone.fit.evals.predictions import EvalRun
from systemone.fit.evals.runners import no_fingerprint
from systemone.heads import calibration as stored
from systemone.heads.base import CutOff
from systemone.heads.certification import certify_recall, min_relevant
from systemone.heads.maps import Map
from systemone.inputs.tables.cells import Row, encode, normalize, to_text
from systemone.protocol.errors import SetupError, invalid
from systemone.protocol.schema import Diagnostics, Noul, NoulAnswer, Response, Usage
from systemone.sdk.rows.job import BatchJob, RequestTemplate
from systemone.sdk.rows.runner import BatchRunner
from systemone.tasks.rerank.task import relevance_content

ID = "relevant"


class RelevanceTemplate(RequestTemplate):
    """Relevance as a noul, so that its labels are read and its run resumes as any question's."""

    state_flag = "--query or --document"

    def __init__(self, instructions: str | None) -> None:
        self.path, self.key, self.ids = Path("--min-recall"), "instructions", [ID]
        self.members: dict[str, Any] = {"instructions": instructions}
        self.questions = {ID: Noul(criteria={"true": "relevant", "false": "irrelevant"})}
        self.fields = {}


class RelevanceRunner(BatchRunner):
    """Answers the noul with the `relevance_score` of the row's document."""

    base_fingerprint: str

    def can_group(self) -> bool:
        return False

    async def answer(self, row: Row) -> Response:
        self.job.check(row)
        query, document = _pair(self.job, row)
        if not document.strip():
            raise invalid("document", "is empty; fill it in")
        body = encode({"query": query, "documents": [document], **self.job.template.members})
        ranking = await self.backend.rerank(body, call_id=self.call_id(row))
        if (found := ranking.diagnostics) is None:
            raise no_fingerprint()
        self.base_fingerprint = found.base_fingerprint
        diagnostics = Diagnostics(
            backend=found.backend,
            model=ranking.model,
            total_latency_ms=found.total_latency_ms,
            cached_tokens=found.cached_tokens,
            fingerprint=found.fingerprint,
            base_fingerprint=found.base_fingerprint,
            questions={},
        )
        answers: dict[str, Any] = {ID: NoulAnswer(ranking.results[0].relevance_score)}
        usage = Usage(ranking.usage.input_tokens, ranking.usage.output_tokens)
        return Response(ranking.model, answers, usage, diagnostics)


def sample_relevant(
    dataset: LabelledDataset, min_recall: float, scored: set[str] | None = None
) -> list[str]:
    """The keys of the relevant pairs that count as evidence.

    A query's documents tend to be missed together, so each query gives one, picked by its hash.
    """
    by_query, job = defaultdict(set), dataset.job
    for row in dataset.rows():
        if dataset.labels(row).get(ID) == TRUE:
            key = dataset.key(row, ID, TRUE)
            if scored is None or key in scored:
                by_query[normalize(_pair(job, row)[0])].add(key)
    if len(by_query) < (needed := min_relevant(min_recall)):
        raise SetupError(
            f"{job.name}: has relevant documents for {len(by_query):,} queries, and certifying a "
            f"recall of {min_recall:g} needs at least {needed:,}; label more queries, or lower "
            "--min-recall"
        )
    return [min(keys) for keys in by_query.values()]


def certify_run(
    run: EvalRun, dataset: LabelledDataset, min_recall: float
) -> tuple[stored.Calibration, str]:
    runner, examples = run.runner, run.examples[ID]
    assert isinstance(runner, RelevanceRunner)
    relevant = {it.key: it.answer[TRUE] for it in examples if it.label == TRUE}
    sample = sample_relevant(dataset, min_recall, set(relevant))
    cut_off = certify_recall([relevant[key] for key in sample], min_recall)
    content = relevance_content(dataset.job.template.members["instructions"])
    fitted = stored.Fitted(content, len(examples), Map("raw", 1.0), cut_off=cut_off)
    calibration = stored.Calibration(
        stored.VERSION, run.identity.model, runner.base_fingerprint, {ID: fitted}
    )
    others = [it.answer[TRUE] for it in examples if it.label != TRUE]
    return calibration, "\n".join(_describe(cut_off, [*relevant.values()], others))


def _describe(cut_off: CutOff, relevant: list[float], others: list[float]) -> Iterator[str]:
    yield (
        f"Certified: a relevance_score of {cut_off.score:.6g} or more keeps at least "
        f"{cut_off.min_recall * 100:g}% of the relevant documents, with "
        f"{cut_off.confidence:.0%} confidence."
    )
    for kind, scores in (("relevant", relevant), ("irrelevant", others)):
        if scores:
            kept = sum(score >= cut_off.score for score in scores)
            yield f"It keeps {kept:,} of {len(scores):,} {kind} ones ({kept / len(scores):.0%})."


def _pair(job: BatchJob, row: Row) -> tuple[str, str]:
    query, document = map(to_text, job.state(row).values())
    return query, document
