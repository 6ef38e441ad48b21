"""Runs a model at the compatibility level that its calibrations were made at."""

import logging
from collections.abc import Collection

from msgspec import structs

from systemone.config.catalog import Entry, built_in_template
from systemone.config.compatibility import Change
from systemone.config.settings import Settings
from systemone.heads.calibration.head import CalibrationFiles
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)


class Compatibility:
    """`backend.compatibility_level` wins. An older bundle or resume journal sets it."""

    def __init__(self, entry: Entry, settings: Settings) -> None:
        self._name = entry.name
        self._levels: dict[str, int] = {}
        if settings.backend.compatibility_level is None:
            self._levels = CalibrationFiles(entry, settings).compatibility_levels()
        level = min(self._levels.values(), default=settings.backend.compatibility_level)
        backend = structs.replace(settings.backend, compatibility_level=level)
        # What the model loads with.
        self.settings = structs.replace(settings, backend=backend)
        self.entry = entry
        is_old = not Change.CHECKPOINT_FORMAT.enabled(backend)
        if is_old and entry.prompt.template == built_in_template(entry.name):
            # The first release had no entry for this model, and served it by its hub id.
            self.entry = Entry(entry.name, entry.source, calibration=entry.calibration)

    def report(self, disabled: Collection[Change]) -> None:
        """`disabled` holds the changes that this level turns off and that affect this model."""
        if not disabled:
            return
        level = self.settings.backend.compatibility_level
        old_files = ", ".join(path for path, made in self._levels.items() if made == level)
        for path, made in self._levels.items():
            if any(change.level <= made for change in disabled):
                raise SetupError(
                    f"{path}: was made at compatibility level {made}, and {old_files} at level "
                    f"{level}; make the older one again with `systemone calibrate`"
                )
        remedy = (
            f"make {old_files} again with `systemone calibrate`, without loading it"
            if old_files
            else "create the bundle again, finish the resumed run, "
            "or unset backend.compatibility_level"
        )
        kept = "; ".join(change.before for change in Change if change in disabled)
        log.warning(
            "%s runs at compatibility level %s, which keeps %s. To use the current defaults, %s",
            *(self._name, level, kept, remedy),
        )
