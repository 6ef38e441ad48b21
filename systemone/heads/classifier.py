"""A loaded classifier, and the head of each of its questions."""

from pathlib import Path

from msgspec import Struct, structs

from systemone.config.versioned import fingerprint
from systemone.engines.base import Vectors
from systemone.heads.base import Head
from systemone.heads.classifier_file import (
    Fallback,
    StoredClassifier,
    read_classifier,
)
from systemone.heads.maps import Flags, Transform
from systemone.heads.predictors import PredictorInput
from systemone.heads.scope import POSITIVE
from systemone.heads.states import Modality, Reading

# The same text's vectors differ only by rounding, which depends on the rest of their batches.
SAME_TEXT_COSINE = 0.9999


class ClassifierOutput(Struct):
    # Of every option of every question.
    logits: list[float]
    # For each question.
    in_scope: Flags
    was_trained_on: bool


class Classifier:
    """What the heads of one file share. It does not refer to them, so a reload frees it at once."""

    def __init__(self, stored: StoredClassifier, digest: str) -> None:
        self.digest, self.scope, self.questions = digest, stored.scope, stored.questions
        self.fallback_model = stored.fallback_model
        self.version = 1 if stored.rows is None else 2
        self._stored, encoders = stored, stored.scope.encoders
        # A reply's backend and base fingerprint. With one encoder, they are that encoder's.
        self.computation = (
            "onnxruntime" if encoders else "classifier",
            fingerprint(*(it.digest for it in encoders), "float32"),
        )

    def score(self, reading: Reading) -> ClassifierOutput:
        stored, query = (
            self._stored,
            PredictorInput(self.scope, reading, self.scope.cosines(reading)),
        )
        parts = zip(stored.predictors, stored.scales, strict=True)
        logits = sum((scales * predictor.scores(query) for predictor, scales in parts), stored.bias)
        in_scope = self.scope.contains(reading, query.cosines)
        return ClassifierOutput(
            logits.tolist(), in_scope, self.was_trained_on(reading, query.cosines)
        )

    def was_trained_on(
        self, reading: Reading, cosines: dict[Modality, Vectors] | None = None
    ) -> bool:
        if self._stored.rows is not None:
            images = reading.embeddings.get("image")
            return reading.digest(images.files if images else ()) in self._stored.rows
        rows = (self.scope.neighbours["text"].roles == POSITIVE).any(axis=0)
        return bool(
            (cosines or self.scope.cosines(reading))["text"][0, rows].max() >= SAME_TEXT_COSINE
        )


class ClassifierHead(Head, frozen=True, kw_only=True, eq=False):
    classifier: Classifier
    # Its options among the classifier's logits.
    columns: slice
    fallback: Fallback | None
    # The head for the language model's logits, in a cascade.
    fallback_head: Head | None = None

    @property
    def limitation(self) -> str | None:
        if self.threshold is None or self.classifier.version > 1:
            return None
        return (
            "it does not know its fields, so it accepts no JSON record until it is trained again "
            f"with `systemone train ROWS --out {self.path}` and the flags that made it"
        )


def classifier_heads(path: str | Path) -> list[ClassifierHead]:
    stored, digest = read_classifier(path)
    classifier, heads, start = Classifier(stored, digest), [], 0
    for number, (id, question) in enumerate(stored.trained.items()):
        fitted, end = question.fitted, start + len(question.fitted.content.options)
        head = ClassifierHead(
            id=id,
            kind="classifier",
            path=str(path),
            model=", ".join(it.name for it in stored.scope.encoders),
            content=structs.replace(fitted.content, shortlist=None),
            rows=fitted.rows,
            digest=fingerprint(digest, id),
            fingerprint=digest,
            transform=Transform(fitted.map).of_one,
            threshold=fitted.threshold,
            baseline=question.baseline,
            teacher=question.teacher,
            scope=stored.scope,
            number=number,
            classifier=classifier,
            columns=slice(start, end),
            fallback=question.fallback,
        )
        if question.fallback and stored.fallback_model:
            for_model = structs.replace(
                head,
                transform=Transform(question.fallback.map).of_one,
                predates_rewriting=classifier.version < 2,
                base_fingerprint=stored.fallback_model.base_fingerprint,
            )
            head = structs.replace(head, fallback_head=for_model)
        heads.append(head)
        start = end
    return heads
