"""Short hashes that identify a set-up or a job in stored files."""

import hashlib

import msgspec


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:12]
