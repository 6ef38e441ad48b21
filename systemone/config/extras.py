"""Imports the libraries that only an optional extra installs."""

import importlib
from types import ModuleType

from systemone.protocol.errors import SetupError


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SetupError(
            f"this needs the `{extra}` extra ({error}); "
            f"install it with `pip install 'systemone[{extra}]'`"
        ) from error
