"""A loaded classifier, and the head of each of its questions."""

import hashlib
from pathlib import Path

from msgspec import Struct, structs

from systemone.config.versioned import fingerprint
from systemone.engines.base import Vectors
from systemone.heads.base import Head
from systemone.heads.classifier_file import Fallback, StoredClassifier, read_classifier
from systemone.heads.maps import Transform
from systemone.heads.predictors import Kernel, score_logits

# The same text's vectors differ only by rounding, which depends on the rest of their batches.
SAME_TEXT_COSINE = 0.9999


class ClassifierOutput(Struct):
    # Of every option of every question.
    logits: list[float]
    in_scope: bool
    was_trained_on: bool


class Classifier:
    """What the heads of one file share. It does not refer to them, so a reload frees it at once."""

    def __init__(self, stored: StoredClassifier) -> None:
        self.description = stored.description
        arrays = (stored.mean, stored.centres, stored.weights)
        sums = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
        self.digest = fingerprint(self.description, sums)
        self._kernel = Kernel(stored.centres, stored.mean)
        self._weights = stored.weights

    def score(self, embedding: Vectors) -> ClassifierOutput:
        """`embedding` has one row."""
        cosines = self._kernel.cosines(embedding)
        nearest = cosines[0, : self.description.labelled_centres].max()
        scores = self._kernel.features(embedding, cosines) @ self._weights
        in_scope = bool(nearest >= self.description.min_similarity)
        return ClassifierOutput(
            score_logits(scores[0]).tolist(), in_scope, bool(nearest >= SAME_TEXT_COSINE)
        )


class ClassifierHead(Head, frozen=True, kw_only=True, eq=False):
    classifier: Classifier
    # Its options among the classifier's logits.
    columns: slice
    fallback: Fallback | None
    # The head for the language model's logits, in a cascade.
    fallback_head: Head | None = None


def classifier_heads(path: str | Path) -> list[ClassifierHead]:
    classifier = Classifier(read_classifier(path))
    description, heads, start = classifier.description, [], 0
    for id, question in description.questions.items():
        fitted, end = question.fitted, start + len(question.fitted.content.options)
        head = ClassifierHead(
            id=id,
            kind="classifier",
            path=str(path),
            model=description.encoder.name,
            content=fitted.content,
            rows=fitted.rows,
            digest=fingerprint(classifier.digest, id),
            fingerprint=classifier.digest,
            transform=Transform(fitted.map).of_one,
            threshold=fitted.threshold,
            baseline=question.baseline,
            teacher=description.teacher,
            classifier=classifier,
            columns=slice(start, end),
            fallback=question.fallback,
        )
        if question.fallback:
            for_model = structs.replace(head, transform=Transform(question.fallback.map).of_one)
            head = structs.replace(head, fallback_head=for_model)
        heads.append(head)
        start = end
    return heads
