"""What is compared: models, classifiers and servers, each under a name of its own."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, structs

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.config.versioned import fingerprint
from systemone.protocol.errors import SetupError
from systemone.sdk.backends import Backend, connect
from systemone.sdk.rows.job import BatchJob


class Candidate(Struct, frozen=True):
    name: str
    kind: Literal["model", "classifier", "server"]
    given: str
    # More arguments for `connect`.
    options: dict[str, Any]

    def connect(self, job: BatchJob) -> Backend:
        if self.kind == "server":
            url, _, model = self.given.partition("#")
            return connect(model or None, url=url, **self.options)
        if self.kind == "model":
            return connect(self.given, classifier=None, **self.options)
        questions = None if job.has_images else job.template.questions
        return connect(classifier=[self.given], only_questions=questions, **self.options)

    def digest(self) -> str:
        """Changes with its settings and its files, so that a resumed run uses no stale answers."""
        if self.kind == "server":
            return fingerprint(self.kind, self.given)
        settings, entry = load_settings(self.options["config"]), None
        paths = [*settings.calibration, self.given]
        if self.kind == "model":
            entry = load_catalog(settings.catalog).find(self.given)
            paths[-1:] = [*entry.calibration, *filter(None, [entry.source.folder])]
        backend = self.options["engine"], self.options["dtype"]
        return fingerprint(self.kind, self.given, entry, settings, backend, [*map(_files, paths)])


def list_candidates(
    models: Sequence[str],
    classifiers: Sequence[str],
    urls: Sequence[str],
    keys: Sequence[str],
    timeout: float | None,
    **local: str | None,
) -> list[Candidate]:
    """`local` has the engine, the dtype and the config of the candidates that are loaded here."""
    if len(keys) not in (0, 1, len(urls)):
        raise SetupError("--key: give one for all servers, or one for each --url, in their order")
    load_settings(local["config"])  # a mistake in them is no one candidate's failure
    options = {**local, "timeout": timeout}
    candidates = [
        *(Candidate(Path(it).name or it, "model", it, options) for it in models),
        *(Candidate(Path(it).name or it, "classifier", it, options) for it in classifiers),
    ]
    for index, url in enumerate(urls):
        remote = {"api_key": keys[index % len(keys)] if keys else None, "timeout": timeout}
        without_password = re.sub(r"(^|//)[^/]*@", r"\1", url)
        candidates.append(Candidate(without_password, "server", url, remote))
    if len(candidates) < 2:
        raise SetupError("give at least two candidates, with --model, --classifier or --url")
    return _with_distinct_names(candidates)


def _with_distinct_names(candidates: list[Candidate]) -> list[Candidate]:
    counts = Counter(it.name for it in candidates)
    renamed = [
        structs.replace(it, name=it.given) if counts[it.name] > 1 and it.kind != "server" else it
        for it in candidates
    ]
    name, count = Counter(it.name for it in renamed).most_common(1)[0]
    if count > 1:
        raise SetupError(f"`{name}` is given twice; keep one, or write a path as ./{name}")
    return renamed


def _files(given: str) -> list[tuple[str, int, int]]:
    path = Path(given).expanduser()
    files = sorted(it for it in (path, *path.rglob("*")) if it.is_file())
    return [(str(it), it.stat().st_size, it.stat().st_mtime_ns) for it in files]
