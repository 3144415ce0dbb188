"""The daemon's page. Its jobs are the rows of `berth queue`, which any user may list.

Nothing listens, and no server is loaded, until someone asks for a link. Any user can reach a port
on loopback, so the socket, which knows who asks, hands out the tokens.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from berth.engine.api import Assignment, Task
from berth.host.daemon.reports import Reporter
from berth.host.ipc.protocol import JobRow, VolumeRow
from berth.host.jobs.values import HostError, Identity, JobRef
from berth.host.scheduling.admission import reason_text
from berth.host.scheduling.scheduler import Scheduler
from berth.model.cpus import CoreGrant
from berth.model.frozen import EMPTY, of_type
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import MEMORY, format_amount
from berth.model.steps import Steps
from berth.model.words import counted
from berth.picture import values
from berth.picture.cores import Pinned
from berth.picture.drawing import Drawing, JobKey
from berth.picture.values import Event, Operation, Picture

MOST_ROWS = 500
_NOTE_KINDS = ("waits", "evicts", "evicted", "spared")
"""The notes that add to what the store knows."""
_IDLE_STATES = ("new", "ready")

Draw = Callable[[Identity], Drawing]
ViewerOf = Callable[[bytes], Identity | None]
PageServer = Callable[[Draw, ViewerOf], AbstractAsyncContextManager[str]]
"""Serves the page for the length of a block, which gets the address."""


class WorkstationDrawing(Drawing):
    """Builds the page's picture of this machine, for one viewer."""

    def __init__(
        self, scheduler: Scheduler, volumes: list[VolumeRow], warnings: Sequence[str]
    ) -> None:
        """`volumes` are those that the viewer may see."""
        picture = Picture("workstation", warnings=list(warnings))
        super().__init__(scheduler.engine, scheduler.loop.journal, picture)
        self._scheduler, self._volumes = scheduler, volumes
        most = len(scheduler.running) + MOST_ROWS
        self._rows, counts = Reporter(scheduler, thorough=False).listing(True, most)
        self._titles = {row.id: _title(row) for row in self._rows}
        self._numbers = {(row.user, _title(row)): _number(row) for row in self._rows}
        self._priorities = {
            row.id: scheduler.job_table.jobs[_number(row)].header.spec.resources.priority
            for row in self._rows
            if row.state == "waiting"
        }
        listed = sum(row.tasks for row in self._rows if row.state == "waiting")
        if left_out := counts["waiting"] - listed:
            picture.warnings.append(f"{left_out:,} more tasks wait; `berth queue --all` lists them")

    def job_of(self, pod: Pod) -> str:
        return self._titles.get(pod.uid, f"Process/{pod.name}")

    def pinned(self, node: Node, held: Sequence[Assignment]) -> Pinned:
        grants = ((each.pod.uid, of_type(CoreGrant, each.granted)) for each in held)
        holders = [(uid, grant.held) for uid, grant in grants if grant]
        return Pinned(self._scheduler.machine.topology, 0, holders)

    def draw_roomless(self, tasks: Sequence[Task]) -> Steps[None]:
        for task in tasks:
            self.min_requests.learn(task.pod)
        for row in self._rows:
            job = row.user, _title(row)
            if row.state == "waiting":
                place_in_line = self._priorities[row.id], row.submitted
                reasons = self.reasons[_reasons(row)]
                self.picture.waiting.append(
                    values.Waiting(*job, "", row.queue, row.tasks, *place_in_line, reasons, "")
                )
            elif row.ended is not None:
                place, nothing = self.job_table[*job, row.queue], self.amounts[EMPTY]
                self.picture.pods.append(values.Pod(row.id, place, row.state, None, nothing))
        yield

    def draw_operations(self) -> Steps[None]:
        self.picture.operations += (each for row in self._volumes for each in _operations(row))
        yield

    def job_details(self, job: JobKey) -> Steps[values.JobDetails | None]:
        yield
        scheduler, number = self._scheduler, self._numbers.get(job)
        if number is None or (header := scheduler.store.header(number)) is None:
            return None
        rows = Reporter(scheduler).details(header, JobRef(number), False).jobs
        live = scheduler.job_table.jobs.get(number)
        uids = [pod.uid for pod in live.offered.values()] if live else []
        events = [Event(header.submitted, "", "submitted")]
        events += (event for row in rows for event in _stored_events(row))
        for uid in dict.fromkeys((*uids, *(row.id for row in rows))):
            events += self._noted_events(uid)
        events.sort(key=lambda event: event.time or 0)
        grants = {row.id: list(_grants(row)) for row in rows if row.cpus}
        summary = {"User": header.owner.name, "Asks": _asks(rows[0])} if rows else {}
        waiting = next((row for row in rows if row.state == "waiting"), None)
        return values.JobDetails(
            summary, events, grants, self._advice(waiting, uids) if waiting else None
        )

    def _advice(self, row: JobRow, uids: list[str]) -> values.Advice:
        task = next(filter(None, map(self.engine.tasks.get, uids)), None)
        shortfalls = self.advise(task).shortfalls if task else ()
        start = row.start.message if row.start else ""
        return values.Advice(_reasons(row), shortfalls=shortfalls, start=start)

    def _noted_events(self, uid: str) -> Iterator[Event]:
        for note in self.journal.stories.get(uid, ()):
            if note.kind in _NOTE_KINDS:
                text = "; ".join(map(reason_text, note.reasons)) or note.text
                yield Event(note.time, uid, note.kind, text, other=note.other)


def _number(row: JobRow) -> int:
    return int(row.id.partition(".")[0])


def _title(row: JobRow) -> str:
    return f"Job/{_number(row)} {row.name}"


def _reasons(row: JobRow) -> values.Reasons:
    return tuple(values.Reason(each.code, each.message) for each in row.reasons)


def _asks(row: JobRow) -> str:
    cpus, gpus = counted(row.cpu_count, "CPU"), counted(row.gpu_count, "GPU")
    return ", ".join([gpus] * bool(row.gpu_count) + [cpus, format_amount(MEMORY, row.memory)])


def _grants(row: JobRow) -> Iterator[str]:
    yield f"CPUs {row.cpus}"
    if row.gpu_indices:
        yield f"GPUs {','.join(map(str, row.gpu_indices))}"


def _stored_events(row: JobRow) -> Iterator[Event]:
    if row.started:
        yield Event(row.started, row.id, "started")
    if row.ended:
        # The note on a failure may quote the command, or its folder.
        text = f"exit status {row.exit_status}" if row.state == "failed" else row.message
        yield Event(row.ended, row.id, row.state, "" if row.state == "succeeded" else text)


def _operations(row: VolumeRow) -> Iterator[Operation]:
    name = f"{row.user}/{row.name}"
    for job, state in row.jobs.items():
        yield Operation("volume", name, state, pod=f"{row.user}/{job}")
    yield from (Operation("volume", name, f"{each} is running") for each in row.running)
    yield from (Operation("volume", name, each, is_trouble=True) for each in row.blocked)
    if not row.jobs and row.state not in _IDLE_STATES:
        yield Operation("volume", name, row.state)


class PageLinks:
    """Starts the page's server on first use, and gives each user a link with a token."""

    def __init__(self, server: PageServer, stack: AsyncExitStack) -> None:
        self._server, self._stack = server, stack
        self._address = ""
        self._starting = asyncio.Lock()
        self._tokens: dict[int, bytes] = {}
        self._viewers: dict[bytes, Identity] = {}

    async def link(self, caller: Identity, draw: Draw) -> str:
        """It is good until the daemon stops."""
        async with self._starting:
            try:
                self._address = self._address or await self._stack.enter_async_context(
                    self._server(draw, self._viewers.get)
                )
            except OSError as error:
                raise HostError(f"the page cannot be served: {error.strerror}") from None
        token = self._tokens.setdefault(caller.uid, secrets.token_urlsafe(24).encode())
        self._viewers[token] = caller
        return f"{self._address}/#token={token.decode()}"
