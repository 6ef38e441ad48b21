"""Finds the rows that a classifier was trained on, which it would get right from memory."""

import numpy as np

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines import loading
from systemone.engines.base import Encoder
from systemone.fit.embeddings import embed_texts
from systemone.fit.evals.dataset import LabelledDataset
from systemone.heads.classifier_file import read_classifier
from systemone.prompts.builder import render
from systemone.service.heads import encoder_entry

# The same text's vectors differ only by rounding, which depends on the rest of their batches.
SAME_TEXT_COSINE = 0.9999
CHUNK_ROWS = 1024


async def training_rows(
    classifier: str, config: str | None, dataset: LabelledDataset, among: set[int]
) -> list[int]:
    """Which of these rows, by index, it has a vector for. Its file holds no text to look up."""
    stored, settings = read_classifier(classifier), load_settings(config)
    job = dataset.job
    # A classifier does not answer a row that has images.
    rows = [(i, row) for i, row in enumerate(dataset.rows()) if i in among and not job.images(row)]
    if not rows:
        return []
    texts = {job.place(row): render(job.state(row)) for _, row in rows}
    entry = encoder_entry(stored.description.encoder, load_catalog(settings.catalog))
    encoder = await loading.load_engine(entry, settings)
    assert isinstance(encoder, Encoder)
    try:
        vectors = await embed_texts(encoder, texts, cache=False)
    finally:
        await encoder.close()
    centres = stored.centres[: stored.description.labelled_centres]
    chunks = (vectors[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS))
    nearest = np.concatenate([(chunk @ centres.T).max(axis=1) for chunk in chunks])
    return [rows[at][0] for at in np.flatnonzero(nearest >= SAME_TEXT_COSINE)]
