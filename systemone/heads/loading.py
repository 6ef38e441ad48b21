"""Reads the files of a model's heads. A new kind of head adds its reader to `READERS`."""

from collections.abc import Callable, Mapping
from typing import Protocol

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.heads.base import Content, Head
from systemone.heads.calibration.head import CalibrationFiles
from systemone.heads.fitted import FittedQuestion
from systemone.heads.table import HeadTable
from systemone.heads.temperature import TemperatureHead


class HeadSource(Protocol):
    def heads(self, base_fingerprint: str) -> Mapping[Content, Head]:
        """Raises `SetupError` if a file was made for another set-up."""

    def questions(self, base_fingerprint: str) -> list[FittedQuestion]:
        """Describes those heads."""


# Where two kinds have a head for the same question, the later one answers.
READERS: list[Callable[[Entry, Settings], HeadSource]] = [CalibrationFiles]


class HeadFiles:
    """Read once and kept, so that an engine's restart cannot change the answers."""

    def __init__(self, entry: Entry, settings: Settings) -> None:
        self._default = TemperatureHead(entry.temperature)
        self._sources = [read(entry, settings) for read in READERS]

    def table(self, base_fingerprint: str) -> HeadTable:
        heads: dict[Content, Head] = {}
        questions: list[FittedQuestion] = []
        for source in self._sources:
            heads |= source.heads(base_fingerprint)
            questions += source.questions(base_fingerprint)
        return HeadTable(self._default, heads, questions)
