"""The encoders that a bundle carries beside its model: a reranker, and one for shortlists."""

from pathlib import Path

from msgspec import Struct, structs

from systemone.config.catalog import Catalog, EncoderOptions, Entry
from systemone.config.settings import BackendSettings
from systemone.engines import checkpoint
from systemone.engines.encoder.checkpoint import is_cross_encoder
from systemone.heads.calibration.stored import read_calibration
from systemone.protocol.errors import SetupError
from systemone.service.bundles.probes import Json, requests_for, shortlist_request
from systemone.service.service import encoder_for_shortlists


class BundledEncoders(Struct):
    # By name, with their sources outside the bundle.
    entries: dict[str, Entry] = {}
    probes: dict[str, Json] = {}
    reranker: str | None = None
    shortlist_encoder: str | None = None


def collect_encoders(
    reranker: str | None, backend: BackendSettings, catalog: Catalog
) -> BundledEncoders:
    found = BundledEncoders()
    if backend.shortlist or backend.shortlist_encoder:
        entry = encoder_for_shortlists(catalog, backend)
        entry = structs.replace(entry, encoder=entry.encoder or EncoderOptions())
        found.shortlist_encoder, found.entries[entry.name] = entry.name, entry
        found.probes["shortlist"] = shortlist_request()
    if reranker is not None:
        entry = catalog.find(reranker)
        entry = with_rerank_task(entry, checkpoint.locate(entry.source))
        if not entry.encoder or entry.tasks != ["rerank"]:
            remedy = "name one such as ms-marco-MiniLM-L6-v2"
            raise SetupError(f"--reranker: {entry.name} is not a cross-encoder; {remedy}")
        found.reranker, found.entries[entry.name] = entry.name, entry
        found.probes |= requests_for(entry)
    return found


def split_calibrations(files: dict[str, Path], reranker: str | None) -> tuple[list[str], list[str]]:
    """The names of the model's files, and of those that were made for the reranker."""
    own = [name for name in files if reranker and read_calibration(files[name]).model == reranker]
    return [name for name in files if name not in own], own


def with_rerank_task(entry: Entry, folder: Path) -> Entry:
    """Marks a cross-encoder that the catalog does not describe. Other models stay as they are."""
    if not is_cross_encoder(folder):
        return entry
    return structs.replace(entry, tasks=["rerank"], encoder=EncoderOptions())
