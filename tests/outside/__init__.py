"""Checks with other people's programs. pytest finds them only by name: `scripts/test-outside`."""

import os
from pathlib import Path

OUTSIDE = Path(os.environ.get("OUTSIDE", ".tools/outside")).absolute()
