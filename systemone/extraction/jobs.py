"""Steps become tokens for the engine, and what it returns becomes their results."""

from msgspec import Struct

from systemone import answers
from systemone.engines.base import Read, Reading, Write, Writing
from systemone.engines.chat import Chat
from systemone.extraction.steps import Choose, Fill, Result


class Job(Struct, frozen=True):
    """One step of one field: some reads, or one write."""

    name: str
    parts: list[Read | Write]
    # For each option, the tokens that spell its label.
    spellings: list[tuple[int, ...]] = []

    def result(self, outcomes: list[Reading | Writing], temperature: float) -> Result:
        result = Result()
        for outcome in outcomes:
            if isinstance(outcome, Writing):
                result.writing = outcome
            else:
                labels = answers.label_logprobs(outcome.logprobs, self.spellings)
                result.probabilities.append(answers.softmax(labels, temperature))
        return result


class Jobs:
    """Words a request's steps as the model's entry words a decision."""

    def __init__(self, chat: Chat, images: int) -> None:
        self._chat = chat
        self._frame = frame = chat.frame(images)
        ending = frame.closing + chat.decode(frame.tail)
        self._space = " " if ending.endswith(chat.wording.reply or "\0") else ""

    def prefix(self, state: str) -> list[int]:
        """The same tokens as a decision's, so that the two share a cache."""
        shown = self._chat.wording.state.format(state=state) if state else ""
        return self._frame.head + self._chat.encode([self._frame.opening + shown])[0]

    def of(self, name: str, step: Choose | Fill) -> Job:
        chat, wording, frame = self._chat, self._chat.wording, self._frame
        if isinstance(step, Fill):
            asked = wording.question.format(instructions=step.question) + step.closing
            question, reply = chat.encode([asked + frame.closing, self._space + step.reply])
            return Job(name, [Write(question + frame.tail + reply, step.grammar, step.most_tokens)])
        labels = chat.labels[: len(step.options)]
        # An option's further lines are indented, so that none can pass for another option.
        options = "\n".join(
            wording.option.format(label=label.text, text=text.replace("\n", "\n   "))
            for label, text in zip(labels, step.options, strict=True)
        )
        rest = wording.options.format(options=options) + wording.closing + frame.closing
        asks = [wording.question.format(instructions=text) + rest for text in step.questions]
        targets = [token for label in labels for token in label.tokens]
        reads: list[Read | Write] = [Read(ask + frame.tail, targets) for ask in chat.encode(asks)]
        return Job(name, reads, [label.tokens for label in labels])
