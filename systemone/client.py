"""A System One server at a URL, behind the same calls as `local.Local`."""

import httpx2
import msgspec

from systemone.errors import SystemOneError
from systemone.schema import ErrorEnvelope, ModelCard, ModelList, Response


class Client:
    def __init__(
        self, url: str, *, api_key: str | None = None, timeout: float | None = None
    ) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = httpx2.AsyncClient(base_url=url, headers=headers, timeout=timeout or 70)

    async def open(self) -> None:
        """There is nothing to load."""

    async def answer(self, body: bytes) -> Response:
        return msgspec.json.decode(await self._send("POST", "v1/systemone", body), type=Response)

    async def models(self) -> list[ModelCard]:
        return msgspec.json.decode(await self._send("GET", "v1/models"), type=ModelList).models

    async def close(self) -> None:
        await self._http.aclose()

    async def _send(self, method: str, path: str, body: bytes | None = None) -> bytes:
        try:
            reply = await self._http.request(method, path, content=body)
        except httpx2.HTTPError as error:
            message = f"{self._http.base_url} did not answer: {error}"
            raise SystemOneError("BACKEND_UNAVAILABLE", message) from error
        if reply.is_success:
            return reply.content
        fault = msgspec.json.decode(reply.content, type=ErrorEnvelope).error
        raise SystemOneError(fault.code, fault.message, detail=fault.detail)
