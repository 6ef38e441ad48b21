"""A loaded classifier, and the head of each of its questions."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, structs

from systemone.config.versioned import fingerprint
from systemone.engines.base import Vectors
from systemone.heads.base import Prediction
from systemone.heads.calibration.head import CalibrationHead
from systemone.heads.classifier.kernel import Kernel, score_logits
from systemone.heads.classifier.stored import (
    ALWAYS,
    StoredClassifier,
    TrainedQuestion,
    read_classifier,
)
from systemone.heads.fitted import FittedQuestion


class Scores(Struct):
    # Of every option of every question.
    logits: list[float]
    in_scope: bool


class Classifier:
    def __init__(self, name: str, stored: StoredClassifier) -> None:
        self.name = name
        self.description = stored.description
        self.dimensions = len(stored.mean)
        arrays = (stored.mean, stored.centres, stored.weights)
        sums = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
        self.digest = fingerprint(self.description, sums)
        self._kernel = Kernel(stored.centres, stored.mean)
        self._weights = stored.weights
        self.heads: dict[str, ClassifierHead] = {}
        start = 0
        for id, question in self.description.questions.items():
            end = start + len(question.fitted.content.options)
            self.heads[id] = ClassifierHead(self, id, question, slice(start, end))
            start = end

    @classmethod
    def read(cls, path: str | Path) -> "Classifier":
        return cls(Path(path).name.removesuffix(".safetensors"), read_classifier(path))

    def score(self, embedding: Vectors) -> Scores:
        """`embedding` has one row."""
        cosines = self._kernel.cosines(embedding)
        nearest = cosines[0, : self.description.labelled_centres].max()
        scores = self._kernel.features(embedding, cosines) @ self._weights
        in_scope = bool(nearest >= self.description.min_similarity)
        return Scores(score_logits(scores[0]).tolist(), in_scope)


class ClassifierHead:
    def __init__(
        self, classifier: Classifier, id: str, trained: TrainedQuestion, columns: slice
    ) -> None:
        self.classifier = classifier
        self.trained = trained
        self.content = trained.fitted.content
        self.question = FittedQuestion(
            id=id,
            kind="classifier",
            file=classifier.name,
            model=classifier.description.encoder.name,
            content=self.content,
            rows=trained.fitted.rows,
            threshold=trained.fitted.threshold,
            baseline=trained.baseline,
            digest=fingerprint(classifier.digest, id),
            teacher=classifier.description.teacher,
        )
        self._columns = columns
        self._calibration = CalibrationHead(trained.fitted)
        # The head for the language model's logits, in a cascade.
        self.fallback_head = trained.fallback and CalibrationHead(
            structs.replace(trained.fitted, map=trained.fallback.map)
        )

    @property
    def digest(self) -> str:
        return self.classifier.digest

    def predict(self, outputs: Sequence[float], temperature: float | None = None) -> Prediction:
        return self._calibration.predict(outputs[self._columns], temperature)

    def needs_fallback(self, scores: Scores) -> bool:
        if (fallback := self.trained.fallback) is None:
            return False
        return (
            not scores.in_scope or max(self.predict(scores.logits).probabilities) < fallback.below
        )

    def is_surer(self, scores: Scores, model_probability: float) -> bool:
        """Whether to keep this answer after all, now that the language model has given its own."""
        if not scores.in_scope or (self.trained.fallback and self.trained.fallback.below >= ALWAYS):
            return False
        return max(self.predict(scores.logits).probabilities) > model_probability
