"""The loaded classifiers, each joined to its encoder and to its cascade's language model."""

import logging
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct, structs

from systemone.config.catalog import Catalog, EncoderOptions, Entry
from systemone.config.settings import BackendSettings, Settings
from systemone.heads.base import Content
from systemone.heads.classifier.head import Classifier, ClassifierHead
from systemone.heads.classifier.stored import EncoderRecord
from systemone.heads.fitted import FittedQuestion
from systemone.heads.matching import any_order
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Question
from systemone.service.model import Model

log = logging.getLogger(__name__)


class Route(Struct, frozen=True):
    """What answers one question."""

    head: ClassifierHead
    encoder: Model
    fallback: Model | None


class ClassifierSet:
    """Of two classifiers for one question, the later answers."""

    def __init__(
        self,
        classifiers: Sequence[Classifier],
        served: Sequence[Model],
        encoders: Sequence[Model],
        catalog: Catalog,
        settings: Settings,
        new_model: Callable[[Entry, Settings], Model],
    ) -> None:
        self.loaded = classifiers
        self.digests = [classifier.digest for classifier in classifiers]
        # The encoders that are neither served under their own name nor among `encoders`.
        self.new_encoders: list[Model] = []
        routes: dict[Content, Route] = {}
        # The calibrations and the backend's limits are meant for the served models.
        own_settings = structs.replace(settings, calibration=[], backend=BackendSettings())
        for classifier in classifiers:
            entry = encoder_entry(classifier.description.encoder, catalog)
            models = (*served, *encoders, *self.new_encoders)
            known = (it for it in models if _same_encoder(it.entry, entry))
            if (encoder := next(known, None)) is None:
                self.new_encoders.append(encoder := new_model(entry, own_settings))
            fallback = _find_fallback(classifier, served)
            for head in classifier.heads.values():
                routes[_key(head.content)] = Route(head, encoder, fallback)
        self.routes = list(routes.values())
        self._by_digest = {route.head.question.digest: route for route in self.routes}

    def route(self, question: FittedQuestion) -> Route | None:
        """None for a calibration's question."""
        return self._by_digest.get(question.digest)

    def check(self, model: Model) -> None:
        """Refuses a model that has loaded, but is not the one that a classifier was made with."""
        assert model.info is not None
        for route in self.routes:
            name, description = route.head.classifier.name, route.head.classifier.description
            if route.encoder is model and model.info.digest != description.encoder.digest:
                raise SetupError(
                    f"{name}: was trained on other files of {description.encoder.name} than those "
                    f"in {model.entry.source.hub or model.entry.source.folder}; train it again"
                )
            wanted = description.fallback_model
            if (
                route.fallback is model
                and wanted
                and wanted.base_fingerprint != model.base_fingerprint
            ):
                raise SetupError(
                    f"{name}: falls back on {wanted.name} with the base fingerprint "
                    f"{wanted.base_fingerprint}, not {model.base_fingerprint}; use the precision "
                    "and the settings that it was trained with, or train it again"
                )


def _key(content: Content) -> Content:
    return any_order(structs.replace(content, shortlist=None))


def answer_all(classifiers: Sequence[Classifier], questions: Mapping[str, Question]) -> bool:
    """Whether no language model is needed. Refuses classifiers that answer no question."""
    known = {_key(head.content) for it in classifiers for head in it.heads.values()}
    left = [id for id, question in questions.items() if _key(Content.of(question)) not in known]
    names = ", ".join(classifier.name for classifier in classifiers)
    if len(left) == len(questions):
        raise SetupError(
            f"{names}: was trained for none of these questions; a question's type, instructions "
            "and options must be as they were in training"
        )
    if left:
        log.warning("No classifier for `%s` in %s, so a model answers", "`, `".join(left), names)
    return not left and not fallback_names(classifiers)


def fallback_names(classifiers: Sequence[Classifier]) -> list[str]:
    """The language models that these classifiers need, as `--model` takes them."""
    models = (classifier.description.fallback_model for classifier in classifiers)
    return list({model.name: model.given for model in models if model}.values())


def encoder_entry(record: EncoderRecord, catalog: Catalog) -> Entry:
    """The catalog's folder of that name, such as a bundle's, or else the recorded revision."""
    options = EncoderOptions(record.prefix)
    listed = next((entry for entry in catalog.models if entry.name == record.name), None)
    if listed is None or not (listed.encoder or listed.source.folder):
        return Entry(record.name, record.source, inputs=["text"], tasks=["decide"], encoder=options)
    source = listed.source if listed.source.folder else record.source
    return structs.replace(listed, source=source, encoder=options)


def _same_encoder(one: Entry, other: Entry) -> bool:
    prefixes = {entry.encoder.prefix if entry.encoder else None for entry in (one, other)}
    return one.source == other.source and len(prefixes) == 1


def _find_fallback(classifier: Classifier, served: Sequence[Model]) -> Model | None:
    if (wanted := classifier.description.fallback_model) is None:
        return None
    for model in served:
        if model.entry.name == wanted.name:
            return model
    raise SetupError(
        f"{classifier.name}: sends its uncertain rows to {wanted.name}, which is not loaded; "
        f"add `--model {wanted.given}`, or train it again without --fallback"
    )
