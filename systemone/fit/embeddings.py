"""Embeds the training texts, with a progress bar and a cache that a second run reads."""

import contextlib
import hashlib
import sqlite3
import sys
from collections.abc import Iterator, Mapping

import numpy as np
from tqdm import tqdm

from systemone.config.atomic import cache_folder
from systemone.engines.base import Encoder, Vectors
from systemone.engines.scheduling.embedding import pool_windows
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError

# The cache is written after each chunk, so an interrupted run loses no more.
CHUNK_TEXTS = 512


async def embed_texts(encoder: Encoder, texts: Mapping[str, str], *, cache: bool) -> Vectors:
    """A vector for each text. The keys say where the texts are from, for error messages."""
    keys = {place: hashlib.sha256(text.encode()).digest() for place, text in texts.items()}
    with _open_cache(encoder.info.digest, on_disk=cache) as store:
        vectors = {}
        for key in keys.values():
            if found := store.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone():
                vectors[key] = np.frombuffer(found[0], np.float32)
        # By length, so that a chunk's batches need little padding.
        missing = sorted(
            (it for it in keys if keys[it] not in vectors), key=lambda it: len(texts[it])
        )
        pause = 0.2 if sys.stderr.isatty() else 10  # a log keeps every line
        done = len(keys) - len(missing)
        with tqdm(desc="Embedding", total=len(keys), initial=done, mininterval=pause) as progress:
            for start in range(0, len(missing), CHUNK_TEXTS):
                chunk = {place: texts[place] for place in missing[start : start + CHUNK_TEXTS]}
                new = dict(
                    zip(map(keys.__getitem__, chunk), await _embed(encoder, chunk), strict=True)
                )
                with store:
                    rows = [(key, vector.tobytes()) for key, vector in new.items()]
                    store.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
                vectors |= new
                progress.update(len(chunk))
    return np.array([vectors[key] for key in keys.values()], np.float32)


async def _embed(encoder: Encoder, texts: Mapping[str, str]) -> Vectors:
    try:
        by_text = [encoder.split(text, place) for place, text in texts.items()]
    except SystemOneError as error:
        raise SetupError(error.message) from error
    vectors = await encoder.embed([window for own in by_text for window in own], RequestContext())
    return pool_windows(vectors, [*map(len, by_text)])


@contextlib.contextmanager
def _open_cache(digest: str, *, on_disk: bool) -> Iterator[sqlite3.Connection]:
    path = cache_folder() / "embeddings" / f"{digest}.db"
    try:
        if on_disk:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.closing(
            sqlite3.connect(path if on_disk else ":memory:", timeout=60)
        ) as store:
            store.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            yield store
    except (OSError, sqlite3.Error) as error:
        raise SetupError(
            f"{path}: the cache of embeddings cannot be used ({error}); delete it, set "
            "XDG_CACHE_HOME to another folder, or pass --no-cache"
        ) from error
