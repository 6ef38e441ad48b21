"""The loaded calibrations and classifiers, as one immutable snapshot that a reload replaces."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from systemone.heads.base import Content
from systemone.heads.fitted import FittedQuestion
from systemone.heads.matching import NearMiss, QuestionIndex
from systemone.heads.table import HeadTable
from systemone.protocol.context import RequestContext
from systemone.protocol.schema import Question, Request, Response
from systemone.service.classifiers import ClassifierSet
from systemone.service.model import Model


class Decision(Struct, frozen=True):
    """An answered request, as `Service.observers` get it. They may still change the response."""

    request: Request
    response: Response
    context: RequestContext
    # By the request's ids: the questions that a calibration or a classifier's cascade answered.
    # Their options may be in another order than the request's.
    fitted: dict[str, FittedQuestion]


class FittedSet:
    """A request uses one from start to end, so a reload never gives it a mixture."""

    def __init__(self, models: Sequence[Model], classifiers: ClassifierSet) -> None:
        self.classifiers = classifiers
        self._heads = {model.entry.name: model.heads for model in models}
        self._calibrated = {
            name: QuestionIndex(heads.questions) for name, heads in self._heads.items() if heads
        }
        self._trained = QuestionIndex(route.head.question for route in classifiers.routes)
        self.is_empty = not (self._trained or any(self._calibrated.values()))

    def __iter__(self) -> Iterator[FittedQuestion]:
        for index in (*self._calibrated.values(), self._trained):
            yield from index.values()

    def heads(self, model: Model) -> HeadTable | None:
        """None until the model has loaded."""
        return self._heads.get(model.entry.name)

    def of_model(self, model: str) -> list[FittedQuestion]:
        """What can answer a request for this model: its calibrations, and every classifier."""
        return [it for index in self._indexes(model) for it in index.values()]

    def find(
        self, model: str, question: Question, *, has_images: bool = False
    ) -> FittedQuestion | None:
        """A classifier comes before a calibration, but has learnt from text alone."""
        content = Content.of(question)
        if self._trained and not has_images and (found := self._find_trained(content)):
            return found
        index = self._calibrated.get(model)
        return index.find(content) if index else None

    def near_miss(self, model: str, id: str, question: Question) -> NearMiss | None:
        """For a question that `find` does not find."""
        content = Content.of(question)
        if self._find_trained(content):  # it is the request's images that rule the classifier out
            return None
        misses = (index.near_miss(id, content) for index in self._indexes(model))
        return next(filter(None, misses), None)

    def _find_trained(self, content: Content) -> FittedQuestion | None:
        # A classifier scores every option, so it has no use for a shortlist.
        return self._trained.find(structs.replace(content, shortlist=None))

    def _indexes(self, model: str) -> list[QuestionIndex]:
        return [index for index in (self._trained, self._calibrated.get(model)) if index]
