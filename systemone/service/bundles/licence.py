"""Finds the licence files that must be distributed with a model."""

import logging
import re
from pathlib import Path

from systemone.config.catalog import Source
from systemone.engines.checkpoint import files_in, snapshot

log = logging.getLogger(__name__)

LICENCE_FILES = ["LICEN[CS]E*", "COPYING*"]
CARD = "README.md"
LEGAL_FILES = [*LICENCE_FILES, "NOTICE*", "USE_POLICY.md", CARD]


def find_licence(source: Source, folder: Path) -> str | None:
    """The licence named on the model card. Also downloads licence files missing from the cache."""
    if source.hub and not files_in(folder, LICENCE_FILES):
        try:
            snapshot(Source(hub=source.hub, revision=folder.name), LEGAL_FILES)
        except Exception as error:
            log.warning("The hub could not be asked for a licence file (%s)", type(error).__name__)
    card = (folder / CARD).read_text("utf-8", "replace") if (folder / CARD).is_file() else ""
    named = re.search(r"""^license:\s*[-'" ]*([\w.-]+)""", card, re.MULTILINE)
    if not named and not files_in(folder, LICENCE_FILES):
        log.warning("%s has no LICENSE, and no card that names one; the bundle has none", folder)
    return named[1] if named else None
