"""The daemon's page. Its jobs are those of `berth queue`, which any user may list."""

from collections import Counter
from collections.abc import Iterator, Sequence

from berth.engine.api import Assignment, Task
from berth.host.daemon.reports import Reporter
from berth.host.ipc.protocol import JobRow, VolumeRow
from berth.host.jobs.values import JobRef
from berth.host.scheduling.admission import reason_text
from berth.host.scheduling.scheduler import Scheduler
from berth.model.cpus import CoreGrant
from berth.model.exits import describe_exit
from berth.model.frozen import EMPTY, of_type
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import MAX_AMOUNT, MEMORY, format_amount
from berth.model.steps import Steps
from berth.model.words import counted
from berth.picture import values
from berth.picture.cores import Pinned
from berth.picture.drawing import Drawing, JobKey
from berth.picture.values import Event, Operation, Picture

MOST_JOBS = 500
"""Of those that wait, and of those that have ended."""
_MOST_TASKS_LISTED = 20
"""Of an array's that have ended. The others are counted."""
_NOTE_KINDS = ("waits", "evicts", "evicted", "spared")
"""The notes that add to what the store knows."""
_IDLE_STATES = ("new", "ready")


class WorkstationDrawing(Drawing):
    """Builds the page's picture of this machine, for one viewer."""

    def __init__(
        self, scheduler: Scheduler, volumes: list[VolumeRow], warnings: Sequence[str]
    ) -> None:
        """`volumes` are those that the viewer may see."""
        picture = Picture("workstation", warnings=list(warnings))
        super().__init__(scheduler.engine, scheduler.loop.journal, picture)
        self._scheduler, self._volumes = scheduler, volumes
        most = len(scheduler.running) + MOST_JOBS
        self._rows, counts = Reporter(scheduler, with_starts=False).listing(False, most)
        self._titles = {row.id: _title(_number(row), row.name) for row in self._rows}
        self._numbers = {(row.user, self._titles[row.id]): _number(row) for row in self._rows}
        self._stopping = {row.id for row in self._rows if row.state == "stopping"}
        listed = sum(row.tasks for row in self._rows if row.state == "waiting")
        if left_out := counts["waiting"] - listed:
            picture.warnings.append(f"{left_out:,} more tasks wait; `berth queue --all` lists them")

    def job_of(self, pod: Pod) -> str:
        return self._titles.get(pod.uid, f"Process/{pod.name}")

    def is_stopping(self, pod: Pod) -> bool:
        return pod.uid in self._stopping

    def pinned(self, node: Node, held: Sequence[Assignment]) -> Pinned:
        grants = ((each.pod.uid, of_type(CoreGrant, each.granted)) for each in held)
        holders = [(uid, grant.held) for uid, grant in grants if grant]
        return Pinned(self._scheduler.machine.topology, 0, holders)

    def draw_roomless(self, tasks: Sequence[Task]) -> Steps[None]:
        for task in tasks:
            self.min_requests.learn(task.pod)
        for row in (row for row in self._rows if row.state == "waiting"):
            job, place_in_line = (row.user, self._titles[row.id]), (row.priority, row.submitted)
            reasons = self.reasons[_reasons(row)]
            self.picture.waiting.append(
                values.Waiting(*job, "", row.queue, row.tasks, *place_in_line, reasons, "")
            )
        latest = self._scheduler.store.ended_jobs(0, MAX_AMOUNT)[:MOST_JOBS]
        for number, user, name in latest:
            yield
            self._draw_ended(number, (user, _title(number, name)))

    def _draw_ended(self, number: int, job: JobKey) -> None:
        """What went wrong is listed first."""
        store, self._numbers[job] = self._scheduler.store, number
        tasks = sorted(store.ended_states(number), key=lambda task: task[1] == "succeeded")
        for first in store.tasks(JobRef(number, tasks[0][0])) if tasks else ():
            place, nothing = self.job_table[*job, first.queue], self.amounts[EMPTY]
            for index, state, *_ in tasks[:_MOST_TASKS_LISTED]:
                name = str(JobRef(number, index))
                self.picture.pods.append(values.Pod(name, place, state, None, nothing))
            others = Counter(task[1] for task in tasks[_MOST_TASKS_LISTED:])
            self.picture.tallies += ((place, *each) for each in others.items())

    def draw_operations(self) -> Steps[None]:
        self.picture.operations += (each for row in self._volumes for each in _operations(row))
        yield

    def job_details(self, job: JobKey) -> Steps[values.JobDetails | None]:
        yield
        scheduler, number = self._scheduler, self._numbers.get(job)
        if number is None or (header := scheduler.store.header(number)) is None:
            return None
        reporter = Reporter(scheduler)
        rows = reporter.details(header, JobRef(number), False).jobs
        live = scheduler.job_table.jobs.get(number)
        uids = [pod.uid for pod in live.offered.values()] if live else []
        events = [Event(header.submitted, "", "submitted")]
        events += (event for row in rows for event in _stored_events(row))
        for uid in dict.fromkeys((*uids, *(row.id for row in rows))):
            events += self._noted_events(uid)
        events.sort(key=lambda event: event.time or 0)
        grants = {row.id: list(_grants(row)) for row in rows if row.cpus}
        summary = {"User": header.owner.name, "Asks": _asks(rows[0])} if rows else {}
        advice = [
            values.Advice(
                [],
                _reasons(row),
                shortfalls=reporter.shortfalls(live, row.start) if live else (),
                start=row.start.message if row.start else "",
            )
            for row in rows
            if row.state == "waiting"
        ]
        return values.JobDetails(summary, events, grants, advice[:1])

    def _noted_events(self, uid: str) -> Iterator[Event]:
        for note in self.journal.stories.get(uid, ()):
            if note.kind in _NOTE_KINDS:
                text = "; ".join(map(reason_text, note.reasons)) or note.text
                yield Event(note.time, uid, note.kind, text, other=note.other)


def _number(row: JobRow) -> int:
    return int(row.id.partition(".")[0])


def _title(number: int, name: str) -> str:
    return f"Job/{number} {name}"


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
        text = describe_exit(row.exit_status or 0) if row.state == "failed" else row.message
        yield Event(row.ended, row.id, row.state, "" if row.state == "succeeded" else text)


def _operations(row: VolumeRow) -> Iterator[Operation]:
    name = f"{row.user}/{row.name}"
    for job, state in row.jobs.items():
        yield Operation("volume", name, state, pod=f"{row.user}/{job}")
    yield from (Operation("volume", name, f"{each} is running") for each in row.running)
    yield from (Operation("volume", name, each, is_trouble=True) for each in row.blocked)
    if not row.jobs and row.state not in _IDLE_STATES:
        yield Operation("volume", name, row.state)
