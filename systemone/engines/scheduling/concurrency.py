"""Ways to await work, which differ in what a failure or a cancellation does to it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Run jobs at once. The first to fail cancels the rest, and its error is raised as it is."""
    first, *others = jobs
    if not others:
        return [await first]
    tasks = [asyncio.ensure_future(job) for job in (first, *others)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def uninterrupted(job: Awaitable[T]) -> T:
    """For work on a thread, which cannot be stopped: a cancellation waits until it has ended."""
    task = asyncio.ensure_future(job)
    try:
        return await asyncio.shield(task)
    finally:
        with contextlib.suppress(Exception):
            await task


async def detached(job: Awaitable[T]) -> T:
    """A cancellation reaches the job, but the caller does not wait for the job to clean up."""
    task = asyncio.ensure_future(job)
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()


def next_stage() -> Awaitable[None]:
    """Lets the other requests on the event loop reach this point before the caller goes on.

    A request's whole path does not fit a core's caches, but one stage does. So under load, running
    each stage for many requests in a row is faster than running each request from start to end.
    """
    return asyncio.sleep(0)
