"""`systemone.train`: the command as a function."""

import asyncio
import os
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import msgspec

from systemone.fit.training.options import TrainOptions
from systemone.fit.training.pipeline import TrainingResult, run_training
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import Question
from systemone.sdk.typed.questions import questions_for

PathLike: TypeAlias = str | os.PathLike[str]
Rows: TypeAlias = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]


def train(
    rows: Rows,
    questions: PathLike | Mapping[str, Question | Mapping[str, Any]] | type,
    out: PathLike,
    **options: Unpack[TrainOptions],
) -> TrainingResult:
    """Trains a classifier and writes it to `out`. Raises `SetupError` for input that is refused.

    `rows` is a table's path, a list of paths, or the rows as dictionaries. `questions` is a
    file's path, or the questions or the class as `decide` takes them.
    """
    if unknown := options.keys() - TrainOptions.__optional_keys__:
        raise TypeError(f"train() got an unexpected keyword argument {min(unknown)!r}")
    if isinstance(questions, type):
        questions = questions_for(questions)
    with tempfile.TemporaryDirectory() as folder:
        tables = [Path(path).expanduser() for path in _as_files(rows, Path(folder))]
        if not isinstance(questions, str | os.PathLike):
            questions = _write(Path(folder, "questions.json"), [dict(questions)])
        training = run_training(
            tables, Path(questions).expanduser(), Path(out).expanduser(), options
        )
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # a notebook's thread already has an event loop
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, training).result()
        return asyncio.run(training)


def _as_files(rows: Rows, folder: Path) -> list[PathLike]:
    if isinstance(rows, str | os.PathLike):
        return [rows]
    # A DataFrame iterates over its columns, not over its rows.
    items: list[Any] = rows.to_dict("records") if hasattr(rows, "to_dict") else list(rows)
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return items
    return [_write(folder / "rows.jsonl", items)]


def _write(path: Path, lines: Iterable[object]) -> Path:
    try:
        path.write_bytes(msgspec.json.Encoder().encode_lines(lines))
    except (TypeError, msgspec.EncodeError) as error:
        raise SetupError(f"the {path.stem} cannot be written as JSON: {error}") from error
    return path
