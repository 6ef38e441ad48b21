"""Keeps a window of answers for each question that a running service has loaded."""

from systemone.protocol.drift import DriftReport
from systemone.service.drift.window import AnswerWindow
from systemone.service.service import Service
from systemone.tasks.base import Decision


class DriftMonitor:
    """It holds counts and no text. A reload keeps the window of every head that is unchanged."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._loaded = service.fitted
        # By the head's digest.
        self._windows: dict[str, AnswerWindow] = {}
        self._open_windows()
        # First, so that it counts `accept` as the head gave it, before an alarm suspends that.
        service.observers.insert(0, self._observe)

    def report(self) -> DriftReport:
        windows = self._current()
        return DriftReport([windows[head.digest].report(head) for head in self._loaded])

    def _observe(self, decision: Decision) -> None:
        response, windows = decision.response, self._current()
        assert response.diagnostics is not None
        for id, head in decision.fitted.items():
            if window := windows.get(head.digest):  # else it was replaced during the request
                question, answer = decision.request.questions[id], response.answers[id]
                detail = response.diagnostics.questions[id]
                window.add(question, answer, detail.accept, out_of_scope=detail.in_scope is False)

    def _current(self) -> dict[str, AnswerWindow]:
        if self._loaded is not self._service.fitted:
            self._loaded = self._service.fitted
            self._open_windows()
        return self._windows

    def _open_windows(self) -> None:
        size = self._service.settings.drift.window
        self._windows = {
            head.digest: self._windows.get(head.digest) or AnswerWindow(head, size)
            for head in self._loaded
        }
