"""The life of a scheduler process: stand by, lead and hand over; or shadow, and do none of that."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Protocol

from prometheus_client import generate_latest

from berth.kube import metrics
from berth.kube.api import Client
from berth.kube.lease import Lease
from berth.kube.scheduler.driver import Driver
from berth.kube.scheduler.options import SchedulerOptions
from berth.kube.scheduler.queue_file import report_problems
from berth.kube.scheduler.queue_metrics import QueueMetrics
from berth.kube.scheduler.shadow import Shadow
from berth.kube.scheduler.usage_metrics import UsageMetrics
from berth.kube.scheduler.waiting import Waiting
from berth.kube.watch.scope import Scope
from berth.kube.write.writer import Writer
from berth.operations.waiting import as_long_as, first_of
from berth.policies import PolicyName

log = logging.getLogger(__name__)

_SETTLING_WRITES = 3
"""How many write timeouts a leader that is told to stop gives its last writes."""


class Service(Protocol):
    """What a scheduler process runs, as the web server sees it."""

    reports: Mapping[str, Callable[[], object]]
    """By name, what it can tell of workloads, as values that encode to JSON."""

    def leading(self) -> Driver | str:
        """Its term as leader, or why it has none."""

    def unready(self) -> str | None:
        """Why it is not ready, in words that name no workload."""

    async def series(self, workloads: bool) -> bytes:
        """Metrics beside the registry's; with `workloads`, also those that name pods."""
        return b""

    async def run(self, stop: asyncio.Event) -> None: ...


class Candidate(Service):
    """Stands for the Lease, and runs a fresh `Driver` for each term. A standby keeps nothing."""

    def __init__(
        self, client: Client, lease: Lease, scope: Scope, options: SchedulerOptions
    ) -> None:
        self._client, self._lease, self._scope, self._options = client, lease, scope, options
        self._driver: Driver | None = None
        self.reports = {"waiting": self._waiting}

    def leading(self) -> Driver | str:
        lease = self._lease
        if self._driver:
            return self._driver
        if lease.error:
            return f"nothing is decided here, as the API server cannot be used: {lease.error}"
        if lease.holder == lease.identity:
            return "its term as leader has ended, and it is waiting for the Lease again"
        return f"this is a standby; the leader is {lease.holder or 'unknown'}"

    def unready(self) -> str | None:
        """A standby is ready, or a rolling upgrade would wait for ever."""
        if self._driver:
            return self._driver.view.lag
        if unusable := self._unusable():
            return unusable
        return None if self._lease.holder and not self._lease.error else "cannot use the Lease"

    async def series(self, workloads: bool) -> bytes:
        if (driver := self._driver) is None:
            return b""
        queues = QueueMetrics(driver.engine).text() if workloads else b""
        usage = generate_latest(UsageMetrics(driver.engine)) if workloads else b""
        return await driver.shares.metrics(workloads) + queues + usage

    async def run(self, stop: asyncio.Event) -> None:
        metrics.LEADER.set_function(lambda: self._lease.safe)
        works = [self._campaign(stop)]
        if configuration := self._scope.configuration:
            works.append(report_problems(self._client, configuration, self._lease.identity))
        await first_of(*works)

    def _unusable(self) -> str | None:
        return self._scope.configuration.unusable if self._scope.configuration else None

    async def _acquire(self) -> None:
        """A process without a good queue file leaves the Lease to one that remembers one."""
        await as_long_as(self._unusable)
        log.info("standing by for the Lease")
        await self._lease.acquire()

    async def _campaign(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            await first_of(self._acquire(), stop.wait())
            if self._lease.safe:
                await self._lead(stop)
            else:  # A claim that was cut off may have landed.
                await self._lease.release()

    async def _lead(self, stop: asyncio.Event) -> None:
        self._driver = driver = Driver(
            Writer(self._client, self._lease), self._scope, self._options
        )
        settled = await first_of(self._lease.keep(), driver.run(), self._settle(driver, stop))
        self._driver = None
        if settled:
            await self._lease.release()
            log.info("released the Lease")
        else:  # The writes that were cut off may land until the server gives up on them.
            await first_of(asyncio.sleep(self._client.write_timeout), stop.wait())

    async def _settle(self, driver: Driver, stop: asyncio.Event) -> bool:
        await stop.wait()
        log.info("stopping, once the last writes have settled")
        try:
            await asyncio.wait_for(driver.settle(), _SETTLING_WRITES * self._client.write_timeout)
        except TimeoutError:
            log.warning("some writes are unsettled, so the Lease is left to expire")
            return False
        return True

    def _waiting(self) -> Waiting:
        pods = self._driver.waiting() if self._driver else None
        return Waiting(self._lease.holder, pods)


class ShadowService(Service):
    """Runs shadow mode. It takes no Lease, so it can run beside a Berth that leads."""

    def __init__(self, client: Client, scope: Scope, policy: PolicyName | None) -> None:
        self._shadow = Shadow(client, scope, policy)
        self.reports = {"shadow": self._shadow.report}

    def leading(self) -> Driver | str:
        return "this is a shadow, which runs no queues"

    def unready(self) -> str | None:
        return self._shadow.view.lag

    async def run(self, stop: asyncio.Event) -> None:
        log.info("shadowing: nothing will be written")
        await first_of(self._shadow.run(), stop.wait())
