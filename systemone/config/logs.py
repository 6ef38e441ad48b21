"""Logs go to standard error: plain lines for a person, JSON for a collector."""

import logging
import sys

from pythonjsonlogger.msgspec import MsgspecFormatter

from systemone.config.settings import LogSettings


class PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        return line if record.levelno <= logging.INFO else f"{record.levelname.title()}: {line}"


def configure_logging(settings: LogSettings) -> None:
    handler = logging.StreamHandler()
    if settings.format == "text" or (settings.format == "auto" and sys.stderr.isatty()):
        handler.setFormatter(PlainFormatter())
    else:
        handler.setFormatter(
            MsgspecFormatter(
                ["created", "levelname", "message"],
                rename_fields={"created": "time", "levelname": "level"},
            )
        )
    for name, level in {"systemone": settings.level.upper(), "uvicorn": "WARNING"}.items():
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(level)
