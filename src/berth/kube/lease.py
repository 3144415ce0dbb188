"""Leader election by Lease, on client-go's terms, so that the two can contend for one Lease.

No clocks are compared. A candidate times how long the Lease has gone unchanged on its own clock;
the leader counts from the moment it *sent* its last renewal, which cannot be later than that.

    await lease.acquire()
    await lease.keep()     # Beside the work, which starts writes only while `lease.safe`.
    await lease.release()  # Once `keep` has ended or been cancelled, and writes have settled.
"""

import asyncio
import contextlib
import logging
import math
import random
import socket
import time
import uuid
from http import HTTPStatus
from typing import Any

import msgspec

from berth.kube.api import LEASES, ApiError, Client, timestamp

log = logging.getLogger(__name__)

LABELS = {"app.kubernetes.io/name": "berth"}
"""As on the chart's objects. By these, a Lease is found once its name is forgotten."""
_SLOW = 1 / 3
"""Of a write's time."""


class _Record(msgspec.Struct, rename="camel"):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Stored(msgspec.Struct):
    metadata: dict[str, Any]
    spec: _Record = msgspec.field(default_factory=_Record)


class Lease:
    """One candidate. It needs `get`, `create` and `update` on this one Lease, and nothing else."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        *,
        identity: str = "",
        duration: int = 15,
        retry: float = 2,
    ) -> None:
        if duration <= client.write_timeout + retry:
            raise ValueError("a lease must outlast one write and one pause between renewals")
        self.identity = identity or f"{socket.gethostname()}_{uuid.uuid4()}"
        self.safe_until = -math.inf
        """The last `time.monotonic()` at which a write may start: it ends before the lease does."""
        self.error: ApiError | None = None
        """Why the last attempt failed, unless it was only another candidate that got in the way."""

        self.namespace, self.name = namespace, name
        self._client, self._path = client, LEASES.path(namespace, name)
        self._duration, self._retry = duration, retry
        self._record, self._version, self._changed_at = _Record(), "", -math.inf
        self._slow_after, self._strained_until = math.inf, -math.inf

    @property
    def safe(self) -> bool:
        return time.monotonic() < self.safe_until

    @property
    def strained(self) -> bool:
        """Whether the attempt under way is slow, or a recent one was."""
        now = time.monotonic()
        return now > self._slow_after or now < self._strained_until

    @property
    def holder(self) -> str:
        """Who held the Lease when it was last read or written."""
        return self._record.holder_identity

    async def acquire(self) -> None:
        """Return once this candidate leads."""
        while True:
            await self._attempt(take_over=True)
            if self.safe:
                log.info("leading as %s", self.identity)
                return
            await asyncio.sleep(self._retry * random.uniform(0.8, 1.2))

    async def keep(self) -> None:
        """Renew, and return as soon as writing is no longer safe.

        Another may lead from then on, so whatever was known before must be learnt again.
        """
        with contextlib.suppress(TimeoutError):
            while self.safe:
                async with asyncio.timeout(self.safe_until - time.monotonic()):
                    await asyncio.sleep(self._retry)
                    await self._attempt(take_over=False)
        self.safe_until = -math.inf
        log.warning("no longer leading")

    async def release(self) -> None:
        """Let the next leader start at once. If that fails, the Lease expires by itself."""
        self.safe_until = -math.inf
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._client.write_timeout):
                while True:
                    try:
                        metadata = await self._read()
                        if self.holder == self.identity:
                            await self._write(
                                metadata, holder_identity="", lease_duration_seconds=1
                            )
                        return
                    except ApiError as error:
                        # A conflict may be with our own last renewal, landing late.
                        if error.status != HTTPStatus.CONFLICT:
                            log.warning("cannot release the Lease: %s", error)
                            return

    async def _attempt(self, *, take_over: bool) -> None:
        self._slow_after = time.monotonic() + self._client.write_timeout * _SLOW
        try:
            metadata = await self._read()
            if self.holder == self.identity:
                await self._claim(metadata)
            elif not take_over:
                self.safe_until = -math.inf
            elif self._vacant():
                transitions = self._record.lease_transitions + (self._record != _Record())
                await self._claim(metadata, acquire_time=timestamp(), lease_transitions=transitions)
            self.error = None
        except ApiError as error:
            # A race to update the Lease is lost with 409; one to create it, for want of a version.
            if error.status == HTTPStatus.CONFLICT or "metadata.resourceVersion" in str(error):
                return
            if str(error) != str(self.error):
                log.warning("cannot use the Lease, and will keep trying: %s", error)
            self.error = error
        finally:
            if (now := time.monotonic()) > self._slow_after:
                self._strained_until = now + self._duration
            self._slow_after = math.inf

    def _vacant(self) -> bool:
        unchanged_for = time.monotonic() - self._changed_at
        return not self.holder or unchanged_for > self._record.lease_duration_seconds

    async def _claim(self, metadata: dict[str, Any], **changes: Any) -> None:
        sent = time.monotonic()
        await self._write(
            metadata,
            holder_identity=self.identity,
            lease_duration_seconds=self._duration,
            **changes,
        )
        self.safe_until = sent + self._duration - self._client.write_timeout

    async def _read(self) -> dict[str, Any]:
        """Note any change, and return the metadata that makes the next write conditional."""
        try:
            stored = await self._client.get(self._path, _Stored, timeout=self._client.write_timeout)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            # Deleting the Lease does not stop its holder, so that counts as one last renewal.
            stored = _Stored({"name": self.name, "labels": LABELS}, self._record)
        version = stored.metadata.get("resourceVersion", "")
        if stored.spec != self._record or (self._version and not version):
            self._changed_at = time.monotonic()
        self._record, self._version = stored.spec, version
        return stored.metadata

    async def _write(self, metadata: dict[str, Any], **changes: Any) -> None:
        record = msgspec.structs.replace(self._record, renew_time=timestamp(), **changes)
        # PUT creates it too, and unlike a POST, RBAC can confine that to one name.
        await self._client.write("PUT", self._path, _Stored(metadata, record))
        self._record, self._changed_at = record, time.monotonic()
