"""At most `limit` requests in any sixty seconds: at one server, or at all replicas together."""

from collections import Counter, OrderedDict, deque
from collections.abc import Hashable, Sequence

from msgspec import Struct
from sqlalchemy import Connection, bindparam, func, select

from systemone.service.storage.bulk import insert_rows
from systemone.service.storage.database import writing
from systemone.service.storage.tables import admissions

WINDOW_SECONDS = 60
UNSEEN = select(admissions).where(admissions.c.id > bindparam("seen")).order_by(admissions.c.id)


class Allowance(Struct):
    granted: bool
    remaining: int
    # Until `remaining` next goes up.
    seconds: float


class RateLimiter:
    def __init__(self) -> None:
        # The times of each caller's requests; the least recently seen caller is first.
        self._times: OrderedDict[Hashable, deque[float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._times)

    def take(self, client: Hashable, limit: int, now: float) -> Allowance:
        """A refused request does not count, so retrying does not lengthen the wait."""
        start = now - WINDOW_SECONDS
        while self._times and next(iter(self._times.values()))[-1] <= start:
            self._times.popitem(last=False)
        times = self._times.setdefault(client, deque())
        while times and times[0] <= start:
            times.popleft()
        if granted := len(times) < limit:
            times.append(now)
            self._times.move_to_end(client)
        # There are more times than the limit just after it has been lowered.
        next_to_expire = times[max(0, len(times) - limit)]
        return Allowance(granted, max(0, limit - len(times)), next_to_expire - start)

    def add(self, client: Hashable, count: int, time: float) -> None:
        """Counts requests that were granted elsewhere."""
        self._times.setdefault(client, deque()).extend([time] * count)
        self._times.move_to_end(client)


class SharedRateLimiter:
    """Each replica logs what it grants, and reads what the others have granted before it decides.

    It belongs to one connection, and is of no use after a transaction that failed.
    """

    def __init__(self) -> None:
        self._limiter = RateLimiter()
        self._seen = 0

    def take(
        self, connection: Connection, wanted: Sequence[tuple[int, int]], now: float
    ) -> list[Allowance]:
        """For each request's account and limit, within the caller's transaction."""
        for id, account, time, count in connection.execute(UNSEEN, {"seen": self._seen}).all():
            self._limiter.add(account, count, time)
            self._seen = id
        allowances = [self._limiter.take(account, limit, now) for account, limit in wanted]
        granted = Counter(it[0] for it, got in zip(wanted, allowances, strict=True) if got.granted)
        rows = [(id, *it, now) for id, it in enumerate(granted.items(), self._seen + 1)]
        insert_rows(connection, admissions, "id account requests time", rows)
        self._seen += len(rows)
        return allowances


def forget_admissions(connection: Connection, now: float) -> None:
    """The last stays, so that no id is used twice."""
    last = select(func.max(admissions.c.id)).scalar_subquery()
    expired = (admissions.c.time <= now - WINDOW_SECONDS) & (admissions.c.id < last)
    if connection.scalar(select(admissions.c.id).where(expired).limit(1)):
        with writing(connection):
            connection.execute(admissions.delete().where(expired))
