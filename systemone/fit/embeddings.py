"""Reads rows as a server would get them, and embeds them through a cache that later runs read."""

import asyncio
import contextlib
import hashlib
import sqlite3
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Struct, structs
from tqdm import tqdm

from systemone.config.atomic import cache_folder
from systemone.config.catalog import Catalog, EncoderOptions, Entry, LimitOverrides, load_catalog
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.engines import loading
from systemone.engines.base import Embedding, Encoder, Legibility, Vectors, Window
from systemone.engines.scheduling.embedding import pool_windows
from systemone.heads.maps import Labels
from systemone.heads.scope import EncoderRecord, Scope
from systemone.heads.states import Modality, Reading
from systemone.inputs import images
from systemone.inputs.tables.cells import Row
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.schema import Text
from systemone.sdk.rows.job import BatchJob
from systemone.service.heads import encoder_entry

T = TypeVar("T")

# The cache is written after each chunk, so an interrupted run loses no more.
CHUNK_ROWS = 256
# About 500 MB. The oldest go first.
MAX_CACHED_VECTORS = 250_000


class RowState(Struct):
    row: Row
    state: Text
    # The SHA-256 of each image's file. The files are read again to be embedded.
    images: list[bytes]


class Embedded(Struct):
    encoder: EncoderRecord
    modality: Modality
    # Zeros for a row with no image.
    vectors: Vectors
    legibility: list[Legibility]

    def take(self, rows: Labels) -> "Embedded":
        legibility = [self.legibility[row] for row in rows]
        return structs.replace(self, vectors=self.vectors[rows], legibility=legibility)


class _StateRequest(Struct):
    state: Text
    images: list[str] = []


class Embedder:
    """For the rows of one job. Without `cache`, it remembers vectors only while it lives."""

    def __init__(self, job: BatchJob, settings: Settings, *, cache: bool) -> None:
        self.job, self.catalog = job, load_catalog(settings.catalog)
        self._settings, self._limits = settings, limits_for(LimitOverrides(), settings)
        self._bodies = msgspec.json.Decoder(_StateRequest, float_hook=msgspec.Raw)
        self._on_disk = cache
        self._known: dict[bytes, Vectors] = {}
        self._encoders: dict[EncoderRecord, asyncio.Task[Encoder]] = {}

    async def read(self, row: Row) -> RowState:
        """Raises the error that a server would return."""
        body = self._bodies.decode(self.job.body(row))
        hashes = [hashlib.sha256(it.data).digest() for it in await self._images(body)]
        return RowState(row, body.state, hashes)

    async def reading(self, scope: Scope, row: RowState) -> Reading:
        """As a server would read the row for this scope."""
        reading = scope.schema.read(row.state, len(row.images))
        for modality, kept in scope.neighbours.items():
            if modality == "text" or row.images:
                if kept.encoder not in self._encoders:
                    self._encoders[kept.encoder] = asyncio.create_task(
                        self._load_recorded(kept.encoder)
                    )
                encoder, text = (
                    await self._encoders[kept.encoder],
                    reading.text[: scope.max_characters],
                )
                found = await encoder.embed(
                    await self._windows(encoder, text.encode(), row), RequestContext()
                )
                legibility = encoder.legibility(text) if modality == "text" else Legibility()
                reading.embeddings[modality] = Embedding(
                    pool_windows(found, [len(found)])[0], legibility
                )
        return reading

    async def _load_recorded(self, record: EncoderRecord) -> Encoder:
        encoder = await loading.load_engine(encoder_entry(record, self.catalog), self._settings)
        if not isinstance(encoder, Encoder) or encoder.info.digest != record.digest:
            raise SetupError(f"{record.name}: has other files than when the rows were embedded")
        return encoder

    async def embed(self, entry: Entry, rows: Sequence[RowState], texts: Sequence[str]) -> Embedded:
        """An image encoder takes the rows' images. `texts` may go on beyond the rows."""
        encoder = await loading.load_engine(entry, self._settings)
        try:
            if not isinstance(encoder, Encoder) or encoder.pairs:
                raise SetupError(f"{entry.name}: is not a sentence encoder or an image encoder")
            digest, prefix = encoder.info.digest, entry.encoder.prefix if entry.encoder else None
            record = EncoderRecord(entry.name, encoder.source, prefix, digest)
            if encoder.image_size:
                vectors = await self._embed(
                    encoder, entry, rows, [b"".join(it.images) for it in rows]
                )
                return Embedded(record, "image", vectors, [Legibility()] * len(rows))
            vectors = await self._embed(encoder, entry, rows, [it.encode() for it in texts])
            return Embedded(record, "text", vectors, [*map(encoder.legibility, texts)])
        finally:
            await encoder.close()

    async def _embed(
        self, encoder: Encoder, entry: Entry, rows: Sequence[RowState], contents: list[bytes]
    ) -> Vectors:
        keys = [hashlib.sha256(encoder.info.digest.encode() + it).digest() for it in contents]
        wanted = {key: at for at, key in enumerate(keys) if contents[at] or not encoder.image_size}
        with _open_cache(on_disk=self._on_disk) as cache:
            self._known |= _cached(cache, [key for key in wanted if key not in self._known])
            # By length, so that a chunk's batches need little padding.
            missing = [at for key, at in wanted.items() if key not in self._known]
            missing.sort(key=lambda at: len(contents[at]))
            pause = 0.2 if sys.stderr.isatty() else 10  # a log keeps every line
            with tqdm(
                desc=entry.name, total=len(missing), mininterval=pause, disable=not missing
            ) as progress:
                for start in range(0, len(missing), CHUNK_ROWS):
                    chunk = missing[start : start + CHUNK_ROWS]
                    split = [
                        await self._windows(
                            encoder, contents[at], rows[at] if at < len(rows) else None
                        )
                        for at in chunk
                    ]
                    found = await encoder.embed(
                        [it for own in split for it in own], RequestContext()
                    )
                    new = dict(
                        zip(
                            (keys[at] for at in chunk),
                            pool_windows(found, [*map(len, split)]),
                            strict=True,
                        )
                    )
                    _store(cache, new)
                    self._known |= new
                    progress.update(len(chunk))
        nothing = np.zeros_like(self._known[next(iter(wanted))]) if wanted else np.zeros(0)
        return np.array([self._known.get(key, nothing) for key in keys], np.float32)

    async def _windows(
        self, encoder: Encoder, content: bytes, row: RowState | None
    ) -> Sequence[Window]:
        try:
            if row is None or not encoder.image_size:
                return encoder.split(content.decode(), "state" if row else "an option")
            files = await self._images(self._bodies.decode(self.job.body(row.row)))
            return [np.asarray(images.to_pixels(it, encoder.resize)) for it in files]
        except SystemOneError as error:
            place = self.job.place(row.row) if row else self.job.template.path
            raise SetupError(f"{place}: {error.message}") from error

    async def _images(self, body: _StateRequest) -> list[images.ImageFile]:
        async def at_once(work: Callable[[], T], size: int) -> T:
            return work()

        settings = self._settings.multimodal
        return await images.collect(
            body.images, self._limits, settings, images.Resolution(), at_once
        )


def find_encoder(name: str | None, catalog: Catalog) -> Entry:
    entry = catalog.find(str(name))
    if entry in catalog.models and (entry.encoder is None or "decide" not in entry.tasks):
        listed = ", ".join(it.name for it in catalog.models if it.encoder and "decide" in it.tasks)
        raise SetupError(f"--encoder: {entry.name} is not a sentence encoder; try one of: {listed}")
    return structs.replace(entry, encoder=entry.encoder or EncoderOptions())


def _cached(cache: sqlite3.Connection, keys: list[bytes]) -> dict[bytes, Vectors]:
    """A damaged vector counts as missing."""
    query = "SELECT key, vector, checksum FROM vectors WHERE key = ?"
    return {
        key: np.frombuffer(vector, np.float32)
        for wanted in keys
        for key, vector, checksum in cache.execute(query, [wanted])
        if isinstance(vector, bytes) and zlib.crc32(wanted + vector) == checksum
    }


def _store(cache: sqlite3.Connection, vectors: dict[bytes, Vectors]) -> None:
    rows = [(key, it.tobytes(), zlib.crc32(key + it.tobytes())) for key, it in vectors.items()]
    with cache:
        cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
        oldest = "rowid <= (SELECT max(rowid) FROM vectors) - ?"
        cache.execute(f"DELETE FROM vectors WHERE {oldest}", [MAX_CACHED_VECTORS])


@contextlib.contextmanager
def _open_cache(*, on_disk: bool) -> Iterator[sqlite3.Connection]:
    path = cache_folder() / "embeddings" / "vectors.sqlite"
    try:
        if on_disk:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            for earlier in path.parent.glob("*.db"):  # they had no checksums, and no limit
                earlier.unlink(missing_ok=True)
        with contextlib.closing(
            sqlite3.connect(path if on_disk else ":memory:", timeout=60)
        ) as cache:
            cache.execute(
                "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector, checksum)"
            )
            yield cache
    except (OSError, sqlite3.Error) as error:
        raise SetupError(
            f"{path}: the cache of embeddings cannot be used ({error}); delete it, or set "
            "XDG_CACHE_HOME to another folder"
        ) from error
