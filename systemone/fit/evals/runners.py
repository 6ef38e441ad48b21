"""Runners that ask otherwise than `batch`: raw, through a client's calibration, or in reverse."""

import logging
from collections.abc import Collection, Sequence

import msgspec

from systemone.config.settings import Settings
from systemone.fit.embeddings import Embedder
from systemone.heads.base import Content
from systemone.heads.calibration import calibration_heads
from systemone.heads.field_calibration import field_content
from systemone.heads.maps import logits_of
from systemone.heads.matching import in_fitted_order
from systemone.heads.store import ModelHeads
from systemone.inputs.tables.cells import Row
from systemone.prompts.builder import is_respelled
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Answer, Question, Request, Response
from systemone.sdk.backends import Backend
from systemone.sdk.rows.job import BatchJob, RequestTemplate
from systemone.sdk.rows.runner import BatchRunner
from systemone.tasks.decide.answers import Outcome, apply_head, probabilities_of
from systemone.tasks.decide.inspection import reversed_options
from systemone.tasks.extract.calibrated import calibrate_values, with_scope
from systemone.tasks.extract.choices import choice_value
from systemone.tasks.scorers.base import QuestionScores

log = logging.getLogger(__name__)

# A request that sets nothing which a head depends on.
PLAIN_REQUEST = Request(state="", questions={})


class RawRunner(BatchRunner):
    """Its probabilities are those of the model's logits, before any temperature or head."""

    # No truncated answer is accepted, so a threshold that counted them would not hold.
    needs_every_label = True
    # Known from the first reply on.
    model = base_fingerprint = ""
    # The model that was asked, if it delegated the rows to `model`.
    principal: str | None = None
    # The model's own, by question id.
    temperatures: dict[str, float]

    def __init__(self, backend: Backend, job: BatchJob, concurrency: int | None = None) -> None:
        super().__init__(backend, job, concurrency)
        self.extra = {"raw": True, "temperature": 1}

    async def answer(self, row: Row) -> Response | Extraction:
        try:
            reply = await super().answer(row)
        except SystemOneError as error:
            if (error.detail or {}).get("place") == "raw":
                raise no_fingerprint() from error
            raise
        if reply.diagnostics is None or not reply.diagnostics.base_fingerprint:
            raise no_fingerprint()
        if self.base_fingerprint not in ("", reply.diagnostics.base_fingerprint):
            raise SetupError(
                f"some rows went to {self.model} and others to {reply.diagnostics.model}, and a "
                "calibration is for one model; give every row an image, or none"
            )
        self.base_fingerprint = reply.diagnostics.base_fingerprint
        self.model = reply.diagnostics.model or reply.model
        self.principal = None if reply.model == self.model else reply.model
        if isinstance(reply, Extraction):
            self.temperatures = reply.diagnostics.temperatures or {}
        else:
            details = reply.diagnostics.questions
            self.temperatures = {id: it.temperature for id, it in details.items() if it.temperature}
            if self.needs_every_label and any(it.truncated for it in details.values()):
                raise SetupError(
                    f"the back end of {self.model} left a label's probability out, and a fit needs "
                    "them all; use llama.cpp, or vLLM with the model's hub id as --model"
                )
        if self.temperatures.keys() != _questions(self.job.template).keys():
            raise SetupError("the server is too old to give raw answers; upgrade it")
        return reply


class CalibratedRunner(RawRunner):
    """Gives the replies that a server would give, had it loaded these calibrations."""

    needs_every_label = False

    def __init__(
        self,
        backend: Backend,
        job: BatchJob,
        concurrency: int | None,
        heads: ModelHeads,
        settings: Settings,
    ) -> None:
        super().__init__(backend, job, concurrency)
        self.heads, template = heads, job.template
        self._checked_for = ""
        self._embedder = Embedder(job, settings, cache=False)
        self._given = _questions(template)
        self._asked = {id: in_fitted_order(it, heads.find(it)) for id, it in self._given.items()}
        if any(self._asked[id] is not it for id, it in self._given.items()):
            self.extra[template.key] = {id: template[id] for id in template.ids} | self._asked

    async def answer(self, row: Row) -> Response | Extraction:
        reply, template = await super().answer(row), self.job.template
        assert reply.diagnostics is not None
        if self._checked_for != (base := self.base_fingerprint):
            self.heads = self.heads.checked(self.model, base, has_changed=True)
            self._checked_for = base
            for head in filter(lambda head: head.outdated, self.heads):
                log.warning("%s", head)
        temperature = min(self.temperatures.values(), default=1.0)
        reply.diagnostics.fingerprint = self.heads.fingerprint(base, temperature)
        outcomes = {id: self._calibrate(id, reply) for id in self._given}
        in_scope = await self._in_scope(row)
        for id in in_scope.keys() & outcomes.keys():
            outcomes[id].set_scope(in_scope=in_scope[id])
        if isinstance(reply, Extraction):
            chosen = {id: choice_value(it.answer, it.detail) for id, it in outcomes.items()}
            values = reply.answers | chosen
            reply.answers = calibrate_values(values, template.fields, template.locale, self.heads)
            reply.answers = with_scope(reply.answers, in_scope)
            return reply
        for id, outcome in outcomes.items():
            reply.answers[id], detail = outcome.answer, reply.diagnostics.questions[id]
            detail.calibrated, detail.accept = outcome.detail.calibrated, outcome.detail.accept
            detail.reason, detail.in_scope = outcome.detail.reason, outcome.detail.in_scope
        return reply

    async def _in_scope(self, row: Row) -> dict[str, bool]:
        template = self.job.template
        found = {id: self.heads.calibrated.find(content_of(id, template)) for id in template.ids}
        heads = {id: (it.scope, it.number) for id, it in found.items() if it and it.scope}
        if not heads or self.job.has_pdfs:  # no calibration was certified on a PDF's pages
            return dict.fromkeys(heads, False)
        state, scopes = await self._embedder.read(row), {scope for scope, _ in heads.values()}
        inside = {it: it.contains(await self._embedder.reading(it, state)) for it in scopes}
        return {id: bool(inside[scope][number]) for id, (scope, number) in heads.items()}

    def _calibrate(self, id: str, reply: Response | Extraction) -> Outcome:
        answer = msgspec.convert(msgspec.to_builtins(reply.answers[id]), Answer)
        logits = logits_of(probabilities_of(self._asked[id], answer)).tolist()
        scores, question = QuestionScores(logits, self.temperatures[id], "", 0), self._given[id]
        scores.shortlist = getattr(answer, "shortlist", None)
        if isinstance(reply, Response) and reply.diagnostics:
            detail = reply.diagnostics.questions[id]
            scores.truncated = detail.truncated
            scores.rewritten = bool(detail.comparisons) or is_respelled(question)
        return apply_head(question, scores, self.heads.find(question), PLAIN_REQUEST)


class ReversedRunner(BatchRunner):
    """Asks with the options reversed, except in the `fitted` questions, which have one order."""

    def __init__(
        self, backend: Backend, job: BatchJob, concurrency: int | None, fitted: Collection[str]
    ) -> None:
        super().__init__(backend, job, concurrency)
        self._fitted = fitted

    def body(self, row: Row) -> bytes:
        self.job.check(row)
        asked = self.job.request(row).questions.items()
        turned = {id: it if id in self._fitted else reversed_options(it) for id, it in asked}
        return self.job.body(row, questions=turned)

    def can_group(self) -> bool:
        return False


def read_calibrations(paths: Sequence[str], template: RequestTemplate) -> ModelHeads:
    """Refuses files that would change no answer, since the user believes that they do."""
    heads = ModelHeads(head for path in paths for head in calibration_heads(path))
    if template.varies:  # the model's service matches each row's questions
        return heads
    left = [id for id in template.ids if not heads.calibrated.find(content_of(id, template))]
    for id in left:
        if miss := heads.calibrated.near_miss(id, content_of(id, template)):
            raise SetupError(f"{template.path}: `{id}` {miss}; ask it as it was calibrated")
    if paths and len(left) == len(template.ids):
        parts = "a question's type, instructions and options"
        if template.fields:
            parts = "a field's name, type, instructions and options, and --locale,"
        raise SetupError(
            f"{', '.join(paths)}: has none of the {template.key} in {template.path}; {parts} must "
            "be as they were calibrated"
        )
    if paths and left:
        log.warning("No calibration for `%s` in %s", "`, `".join(left), ", ".join(paths))
    return heads


def no_fingerprint() -> SetupError:
    return SetupError(
        "the server reports no base_fingerprint, so no calibration can be tied to its model; "
        "use a systemone server, or load the model here with --model"
    )


def content_of(id: str, template: RequestTemplate) -> Content:
    if isinstance(spec := template[id], Question):
        return Content.of(spec)
    return field_content(id, spec, template.locale)


def _questions(template: RequestTemplate) -> dict[str, Question]:
    """Choice and noul fields are questions too."""
    return {id: it for id in template.ids if isinstance(it := template[id], Question)}
