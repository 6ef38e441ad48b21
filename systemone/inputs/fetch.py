"""Fetches a remote image with protection against server-side request forgery."""

import asyncio
import ipaddress
import socket

import httpx2

from systemone.config.settings import MultimodalSettings
from systemone.protocol.errors import invalid

MAX_REDIRECTS = 3
# These IPv6 ranges carry an IPv4 address, which may be a private one.
TUNNELS = [ipaddress.ip_network(network) for network in ("64:ff9b::/96", "2002::/16", "::/96")]


async def fetch(url: str, place: str, max_bytes: int, settings: MultimodalSettings) -> bytes:
    if not settings.allow_remote_urls:
        raise invalid(
            place, "remote URLs are off; send the image inline or set multimodal.allow_remote_urls"
        )
    try:
        async with asyncio.timeout(settings.fetch_timeout_seconds):
            return await _follow(httpx2.URL(url), max_bytes, settings.allowed_hosts)
    except TimeoutError as error:
        problem = f"it took over {settings.fetch_timeout_seconds:g} seconds"
        raise invalid(place, f"could not be fetched: {problem}; send it inline") from error
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, OverflowError) as error:
        raise invalid(place, f"could not be fetched: {error}; send it inline") from error


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_global and not ip.is_multicast and not any(ip in tunnel for tunnel in TUNNELS)


async def resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    # IPv4 first: many hosts resolve IPv6 addresses that they cannot reach.
    return [str(address[0]) for *_, address in sorted(found, key=lambda entry: entry[0])]


async def _follow(url: httpx2.URL, max_bytes: int, allowed_hosts: list[str]) -> bytes:
    for _ in range(MAX_REDIRECTS + 1):
        address = await _checked_address(url, allowed_hosts)
        # A client for each hop, so that no connection or cookie passes from one host to the next.
        client = await asyncio.to_thread(httpx2.AsyncClient, trust_env=False, timeout=None)
        async with (
            client,
            client.stream(
                "GET",
                url.copy_with(host=address),
                headers={"Host": url.netloc.decode(), "Accept-Encoding": "identity"},
                extensions={"sni_hostname": url.raw_host.decode()},
            ) as response,
        ):
            if not response.has_redirect_location:
                return await _read(response, max_bytes)
            url = url.join(response.headers["Location"])
    raise ValueError(f"it redirects more than {MAX_REDIRECTS} times")


async def _checked_address(url: httpx2.URL, allowed_hosts: list[str]) -> str:
    """The address to connect to. It is resolved only once, to prevent DNS rebinding."""
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65_535:
        raise ValueError("it is not an http or https URL")
    addresses = await resolve(url.raw_host.decode())
    allowed = url.host in (host.lower() for host in allowed_hosts)
    if not allowed and not all(map(is_public, addresses)):
        raise ValueError("its host is not public, and not in multimodal.allowed_hosts")
    return addresses[0]


async def _read(response: httpx2.Response, max_bytes: int) -> bytes:
    if response.status_code != 200:
        raise ValueError(f"its server answered {response.status_code}")
    data = bytearray()
    async for chunk in response.aiter_raw():
        data += chunk
        if len(data) > max_bytes:
            raise ValueError(f"it is larger than {max_bytes:,} bytes")
    return bytes(data)
