"""A request's documents as the texts that a model reads, in windows where they are long."""

from itertools import islice
from typing import Any

from msgspec import Struct

from systemone.prompts.builder import render
from systemone.prompts.windows import OVERLAP, CountTokens, Span, split_windows, truncate
from systemone.protocol.errors import invalid, shorten
from systemone.protocol.rerank import MAX_DOCUMENT_WINDOWS, RerankRequest

MAX_OVERLAP = 0.5


class Window(Struct):
    document: int
    text: str
    # None for a whole document.
    span: Span | None
    # Whether the document was read whole and in the usual windows, as a cut-off was certified.
    is_usual: bool


def document_texts(request: RerankRequest) -> list[str]:
    return [
        _text(document, request.rank_fields, f"documents[{index}]")
        for index, document in enumerate(request.documents)
    ]


def _text(document: str | dict[str, Any], fields: list[str] | None, place: str) -> str:
    """One member gives its text, and several give a line each."""
    if isinstance(document, str):
        return document
    wanted = fields or (["text"] if "text" in document else list(document))
    if not (found := [name for name in wanted if name in document]):
        names = shorten("`, `".join(wanted or ["text"]))
        raise invalid(place, f"has no `{names}`; add it, or name its members in `rank_fields`")
    if not fields and found == ["image"]:
        raise invalid(place, "is an image, and only text is ranked; give a string or `text`")
    if len(wanted) == 1:
        return render(document[found[0]])
    return "\n".join(f"{name}: {render(document[name])}" for name in dict.fromkeys(found))


def document_windows(request: RerankRequest, count: CountTokens, max_tokens: int) -> list[Window]:
    windows: list[Window] = []
    limit = _token_limit(request, count, max_tokens)
    overlap = OVERLAP
    if request.overlap_tokens is not None:
        overlap = min(request.overlap_tokens / max_tokens, MAX_OVERLAP)
    for index, whole in enumerate(document_texts(request)):
        text = truncate(whole, count, limit) if limit else whole
        allowed = MAX_DOCUMENT_WINDOWS + 1 - len(windows)
        wanted = min(allowed, request.max_chunks_per_doc or allowed)
        spans = list(islice(split_windows(text, count, max_tokens, overlap), wanted))
        is_cut = spans[-1][1] < len(whole)
        is_usual = not is_cut and (len(spans) == 1 or overlap == OVERLAP)
        for start, end in spans:
            span = (start, end) if is_cut or len(spans) > 1 else None
            windows.append(Window(index, text[start:end], span, is_usual))
        if len(windows) > MAX_DOCUMENT_WINDOWS:
            raise invalid(
                "documents",
                f"need over {MAX_DOCUMENT_WINDOWS:,} windows of {max_tokens} tokens; send fewer, "
                "or cut them with `max_tokens_per_doc`",
                limit=MAX_DOCUMENT_WINDOWS,
            )
    return windows


def _token_limit(request: RerankRequest, count: CountTokens, window_tokens: int) -> int | None:
    limits = [request.max_tokens_per_doc, request.max_doc_length]
    # This one counts the query too. -1 is as many tokens as the model reads at once.
    if (total := request.truncate_prompt_tokens) is not None:
        if 0 <= total <= (query := count(request.query)):
            problem = f"leaves no room for a document beside the query's {query} tokens; raise it"
            raise invalid("truncate_prompt_tokens", problem)
        limits.append(window_tokens if total == -1 else min(total - query, window_tokens))
    return min(filter(None, limits), default=None)
