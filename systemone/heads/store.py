"""The one store of heads: it reads the files, and finds the head that answers a question."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.config.versioned import fingerprint
from systemone.heads.base import Content, Head, Kind
from systemone.heads.calibration import calibration_heads
from systemone.heads.classifier import ClassifierHead, classifier_heads
from systemone.heads.matching import NearMiss, QuestionIndex
from systemone.protocol.schema import Question

# By the setting that lists the files. Of two heads of one kind for a question, the later answers.
READERS: dict[Kind, Callable[[str], Sequence[Head]]] = {
    "calibration": calibration_heads,
    "classifier": classifier_heads,
}


def read_heads(settings: Settings) -> list[Head]:
    files = ((read, path) for kind, read in READERS.items() for path in getattr(settings, kind))
    return [head for read, path in files for head in read(path)]


class ModelHeads:
    """The heads that can answer a request for one model: its calibrations, and the classifiers."""

    def __init__(self, heads: Iterable[Head] = ()) -> None:
        self._all = list(heads)
        trained = [head for head in self._all if isinstance(head, ClassifierHead)]
        self.trained = QuestionIndex(trained)
        # Each kind has learnt from states of its own, and may share a question with the other.
        self._seeing = QuestionIndex(
            it for it in trained if "image" in it.classifier.scope.neighbours
        )
        self._reading = QuestionIndex(
            it for it in trained if 0 in it.classifier.scope.schema.images
        )
        self.calibrated = QuestionIndex(it for it in self._all if it.kind == "calibration")
        self._classifiers = list(dict.fromkeys(head.fingerprint for head in trained))
        self._by_name = {head.file.lower(): head for head in trained}
        self._preferring: dict[str, ModelHeads] = {}
        self._fingerprints: dict[tuple[str, Hashable], str] = {}

    def __iter__(self) -> Iterator[Head]:
        yield from self.calibrated
        yield from dict.fromkeys([*self._reading, *self._seeing])

    def __bool__(self) -> bool:
        return bool(self._all)

    def find(self, question: Question, *, has_images: bool = False) -> Head | None:
        """A classifier comes before a calibration. One that saw no images takes none."""
        content = Content.of(question)
        trained = not has_images and _find_trained(self._reading, content)
        return trained or _find_trained(self._seeing, content) or self.calibrated.find(content)

    def near_miss(self, id: str, question: Question) -> NearMiss | None:
        """For a question that `find` does not find."""
        content = Content.of(question)
        if _find_trained(self.trained, content):  # the request's images rule the classifier out
            return None
        return self.trained.near_miss(id, content) or self.calibrated.near_miss(id, content)

    def checked(self, model: str, base_fingerprint: str, *, has_changed: bool) -> "ModelHeads":
        """For the model as it has loaded. Refuses a file that was made for another set-up."""
        return ModelHeads(
            head.checked(model, base_fingerprint, has_changed=has_changed) for head in self._all
        )

    @property
    def classifiers(self) -> list[ClassifierHead]:
        """One head of each. Of two files with one name, the later has it."""
        return [*self._by_name.values()]

    def named(self, name: str | None) -> ClassifierHead | None:
        return self._by_name.get(name.lower()) if name else None

    def preferring(self, named: ClassifierHead) -> "ModelHeads":
        """With this head's classifier before any other that has the same question."""
        if named.file not in self._preferring:
            heads = sorted(self._all, key=lambda it: it.scope is named.scope)
            self._preferring[named.file] = ModelHeads(heads)
        return self._preferring[named.file]

    def without_classifiers(self) -> "ModelHeads":
        return ModelHeads(self.calibrated) if self.trained else self

    def fingerprint(self, base_fingerprint: str, temperature: Hashable) -> str:
        """Changes whenever the same request to the model could get another answer."""
        if (key := (base_fingerprint, temperature)) not in self._fingerprints:
            own = fingerprint(*key, *sorted(head.fingerprint for head in self.calibrated))
            self._fingerprints[key] = fingerprint(own, self._classifiers) if self.trained else own
        return self._fingerprints[key]


def _find_trained(index: QuestionIndex[ClassifierHead], content: Content) -> Head | None:
    # A classifier scores every option, so it has no use for a shortlist.
    return index.find(structs.replace(content, shortlist=None)) if index else None


NO_HEADS = ModelHeads()


class HeadStore:
    """An immutable snapshot of the loaded heads, so that a reload gives no request a mixture."""

    def __init__(self, by_model: Mapping[str, ModelHeads]) -> None:
        self._by_model = by_model

    @classmethod
    def of(cls, heads: Sequence[Head], served: Sequence[Entry]) -> "HeadStore":
        """Adds each entry's own calibrations. One of `heads` that names a model is for it alone.

        A delegate comes after the entry that names it, whose files may be for either.
        """
        names, by_model = {entry.name for entry in served}, {}
        for entry in served:
            listed = [head for path in entry.calibration for head in calibration_heads(path)]
            own = [head for head in listed if head.model != entry.delegate]
            heads = [*(head for head in listed if head.model == entry.delegate), *heads]
            others = names - {entry.name}
            shared = [it for it in heads if it.base_fingerprint is None or it.model not in others]
            by_model[entry.name] = ModelHeads(own + shared)
        return cls(by_model)

    def __iter__(self) -> Iterator[Head]:
        return iter(dict.fromkeys(head for heads in self._by_model.values() for head in heads))

    def __getitem__(self, model: str) -> ModelHeads:
        return self._by_model[model]

    def replaced(self, model: str, heads: ModelHeads) -> "HeadStore":
        return HeadStore({**self._by_model, model: heads})
