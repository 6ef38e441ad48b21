"""The loaded calibrations and classifiers, joined to their models. A reload replaces them."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec import structs

from systemone.config.catalog import Catalog, EncoderOptions, Entry, load_catalog
from systemone.config.settings import Settings
from systemone.heads.base import Content, Head
from systemone.heads.classifier import ClassifierHead
from systemone.heads.matching import NearMiss, any_order
from systemone.heads.scope import EncoderRecord
from systemone.heads.store import HeadStore, ModelHeads, read_heads
from systemone.prompts.builder import is_respelled
from systemone.protocol.errors import SetupError, invalid
from systemone.protocol.schema import Capabilities, Choice, ModelCard, Question, Score
from systemone.service.models import Model, ModelPool
from systemone.tasks.base import Decision, HeadModels
from systemone.tasks.decide.comparisons import parse
from systemone.tasks.scorers.base import Identity

log = logging.getLogger(__name__)

# Callers are taken to be using a question for this long after it was last asked.
IN_USE_SECONDS = 24 * 3600


class LoadedHeads:
    def __init__(
        self, heads: Sequence[Head], pool: ModelPool, catalog: Catalog, settings: Settings
    ) -> None:
        self._pool, self._settings = pool, settings
        self.store = HeadStore.of(heads, [model.entry for model in pool.answering])
        self.models = self._join(self.store, catalog)
        self._require_models()
        self.reloads = {"loaded": 0, "failed": 0}
        # By the file and the id of the fitted question.
        self.near_misses: Counter[tuple[str, str]] = Counter()
        self._last_asked: dict[Content, float] = {}
        self._lock = asyncio.Lock()

    def check(self, model: Model, identity: Identity) -> None:
        """Refuses a model that has loaded, but is not the one that a file was made with."""
        self.store = _checked(self.store, self.models, model, identity, self._pool)

    def count_near_miss(self, id: str, miss: NearMiss) -> None:
        self.near_misses[miss.fitted.file, miss.fitted.id] += 1
        if self._settings.request.near_miss == "refuse":
            remedy = 'ask it as it was fitted, or send "raw": true'
            raise invalid(f"questions.{id}", f"{miss}; {remedy}", near_miss=miss.fitted.id)

    def note_use(self, decision: Decision) -> None:
        for head in decision.fitted.values():
            self._last_asked[head.content] = time.monotonic()

    def log_loaded(self) -> None:
        for head in self.store:
            is_limited = head.outdated or head.limitation
            log.log(logging.WARNING if is_limited else logging.INFO, "Loaded %s", str(head))
            if head.predates_rewriting and head.threshold and _is_rewritten(head):
                log.warning(
                    "`%s` of %s was certified before options were respelled and comparisons were "
                    "evaluated, so no answer that these change is accepted; %s",
                    *(head.id, head.file, head.renewal),
                )

    async def reload(
        self, read_settings: Callable[[], Settings], *, force: bool = False
    ) -> list[str]:
        """Returns a line for each head, and for each loss. An error changes nothing."""
        async with self._lock:
            try:
                if any(not (model.identity or model.on_demand) for model in self._pool):
                    raise SetupError("the server is still loading; reload once it is ready")
                store, catalog = await asyncio.to_thread(self._read, read_settings)
                joined = self._join(store, catalog)
                for model in self._needed(store, joined):
                    await self._pool.load(model)
                for model in self._pool:
                    if model.identity is not None:
                        store = _checked(store, joined, model, model.identity, self._pool)
                losses = self._losses(store, force=force)
            except Exception as error:
                self.reloads["failed"] += 1
                message = "The reload failed, so the earlier files still answer: %s"
                log.error(message, error, exc_info=not isinstance(error, SetupError))
                raise SetupError(str(error)) from error
            # An encoder that is left unused stays loaded, for requests in flight and a rollback.
            self.store, self.models = store, joined
            self._require_models()
            self.reloads["loaded"] += 1
            log.info("Reloaded the calibrations and classifiers")
            self.log_loaded()
            for loss in losses:
                log.warning("%s", loss)
            return [*map(str, store), *losses]

    def _losses(self, store: HeadStore, *, force: bool) -> list[str]:
        """Refuses to drop a question that is in use, whose callers would lose `accept`."""
        kept, losses = {any_order(it.content) for it in store}, []
        certified = {any_order(it.content) for it in store if it.is_certified}
        since = time.monotonic() - IN_USE_SECONDS
        for head in self.store:
            content, name = any_order(head.content), f"`{head.id}` of {head.file}"
            if content not in kept:
                if not force and self._last_asked.get(head.content, since) > since:
                    raise SetupError(
                        f"the new files drop {name}, which was asked in the last 24 hours; keep "
                        "its file too, or run `systemone reload --force`"
                    )
                losses.append(f"{name} is dropped")
            elif head.is_certified and content not in certified:
                losses.append(f"{name} is no longer certified")
        return losses

    def _read(self, read_settings: Callable[[], Settings]) -> tuple[HeadStore, Catalog]:
        settings = read_settings()
        catalog = load_catalog(settings.catalog)
        listed = {entry.name: entry.calibration for entry in catalog.models}
        entries = [
            structs.replace(it.entry, calibration=listed.get(it.entry.name, it.entry.calibration))
            for it in self._pool.answering
        ]
        return HeadStore.of(read_heads(settings), entries), catalog

    def _join(self, store: HeadStore, catalog: Catalog) -> HeadModels:
        pool, cascades = self._pool, classifier_files(store)
        return HeadModels(
            {it: pool.encoder(encoder_entry(it, catalog)) for it in encoders_of(store)},
            {
                it.classifier: model
                for it in cascades
                if (model := _find_fallback(it, pool.answering))
            },
            pool.workers,
        )

    def _needed(self, store: HeadStore, joined: HeadModels) -> list[Model]:
        """The models that these files can only be checked against once they have loaded."""
        used = {*joined.encoders.values(), *joined.fallbacks.values()}
        used |= {it for it in self._pool.answering if store[it.entry.name].calibrated}
        return [it for it in (*self._pool.auxiliary, *self._pool.served) if it in used]

    def _require_models(self) -> None:
        for model in self._needed(self.store, self.models):
            model.on_demand = False


def _is_rewritten(head: Head) -> bool:
    """Whether the model now reads its question otherwise, at least for some states."""
    if head.content.type not in ("noul", "choice", "score"):
        return False
    named: dict[str, Any] = dict(text.partition(": ")[::2] for text in head.content.options)
    question = (
        Choice(criteria=named)
        if head.content.type == "choice"
        else Score(criteria=[*head.content.options])
    )
    texts = (head.content.instructions, *head.content.options, *named.values())
    return is_respelled(question) or any(map(parse, texts))


def classifier_files(heads: Iterable[Head]) -> list[ClassifierHead]:
    """One head of each classifier."""
    return list({it.classifier: it for it in heads if isinstance(it, ClassifierHead)}.values())


def classifier_card(named: ClassifierHead, heads: ModelHeads, default: ModelCard) -> ModelCard:
    """A request that names it has the default model's price and limits."""
    own = [it.card() for it in heads.preferring(named) if it.scope is named.scope]
    sees = "image" in named.classifier.scope.neighbours
    return structs.replace(
        default,
        name=named.file,
        display_name=named.file,
        description="A trained classifier. A request that names it needs no `questions`.",
        capabilities=Capabilities(
            ["text", *["image"] * sees], sorted({it.type for it in own}), ["decide"]
        ),
        limits=None if sees else default.limits,
        heads=own,
        questions=named.classifier.questions,
    )


def encoders_of(heads: Iterable[Head]) -> dict[EncoderRecord, Head]:
    """Each with a head that needs it."""
    return {record: it for it in heads if it.scope for record in it.scope.encoders}


def models_named_by(heads: Sequence[Head], catalog: Catalog) -> list[str]:
    """The models that these files were made with, as `--model` takes them."""
    fallbacks = (it.classifier.fallback_model for it in classifier_files(heads))
    listed = {entry.name for entry in catalog.models}
    calibrated = (name for it in heads if it.base_fingerprint for name in (it.principal, it.model))
    named = {name: name for name in calibrated if name and name in listed}
    named |= {model.name: model.given for model in fallbacks if model}
    delegates = {entry.delegate for entry in catalog.models if entry.name in named}
    # A delegate gets no question about a text, which its own calibrations may be for.
    delegates -= {it.model for it in heads if it.kind == "calibration" and not it.principal}
    return [given for name, given in named.items() if name not in delegates]


def answer_all(heads: Sequence[Head], questions: Mapping[str, Question], with_images: bool) -> bool:
    """Whether no language model is needed. Refuses classifiers that answer no question."""
    trained, files = (
        ModelHeads(it for it in heads if it.kind == "classifier"),
        classifier_files(heads),
    )
    left = [
        id
        for id, question in questions.items()
        if not trained.find(question, has_images=with_images)
    ]
    names = ", ".join(head.file for head in files)
    if not any(map(trained.find, questions.values())):
        raise SetupError(
            f"{names}: was trained for none of these questions; a question's type, instructions "
            "and options must be as they were in training"
        )
    if left:
        log.warning("No classifier for `%s` in %s, so a model answers", "`, `".join(left), names)
    return not left and not any(it.classifier.fallback_model for it in files)


def encoder_entry(record: EncoderRecord, catalog: Catalog) -> Entry:
    """The catalog's folder of that name, such as a bundle's, or else the recorded revision."""
    options = EncoderOptions(record.prefix)
    listed = next((entry for entry in catalog.models if entry.name == record.name), None)
    if listed is None or not (listed.encoder or listed.source.folder):
        return Entry(record.name, record.source, tasks=["decide"], encoder=options)
    source = listed.source if listed.source.folder else record.source
    return structs.replace(listed, source=source, encoder=options)


def _find_fallback(head: ClassifierHead, served: Sequence[Model]) -> Model | None:
    if (wanted := head.classifier.fallback_model) is None:
        return None
    for model in served:
        if model.entry.name == wanted.name:
            return model
    raise SetupError(
        f"{head.file}: sends its uncertain rows to {wanted.name}, which is not loaded; "
        f"add `--model {wanted.given}`, or train it again without --fallback"
    )


def _checked(
    store: HeadStore,
    joined: HeadModels,
    model: Model,
    identity: Identity,
    pool: ModelPool,
) -> HeadStore:
    entry, base = model.entry, identity.base_fingerprint
    for record, head in encoders_of(store).items():
        if joined.encoders[record] is model and identity.info.digest != record.digest:
            raise SetupError(
                f"{head.file}: was trained on other files of {record.name} than those in "
                f"{entry.source.hub or entry.source.folder}; make it again"
            )
    for head in classifier_files(store):
        wanted = head.classifier.fallback_model
        if (
            joined.fallbacks.get(head.classifier) is model
            and wanted
            and wanted.base_fingerprint != base
        ):
            raise SetupError(
                f"{head.file}: falls back on {wanted.name} with the base fingerprint "
                f"{wanted.base_fingerprint}, not {base}; use the precision "
                "and the settings that it was trained with, or train it again"
            )
    if model not in pool.answering:
        return store
    checked = store[entry.name].checked(entry.name, base, has_changed=identity.has_changed)
    return store.replaced(entry.name, checked)
