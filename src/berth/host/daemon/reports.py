"""What the daemon shows: the queue, one job's details, the cards, and what is in force."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice

from msgspec.structs import replace

from berth.engine.api import MOST_ESTIMATES, Adviser, Estimate, JobExplainer, Task, in_turn
from berth.host.daemon.ended import EndedJobs
from berth.host.daemon.rows import ended_row, row_of, spans
from berth.host.ipc import protocol
from berth.host.ipc.protocol import JobRow
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import JobHeader, JobRef
from berth.host.scheduling.admission import reason_text
from berth.host.scheduling.job_table import Index, Job
from berth.host.scheduling.runs import Run
from berth.host.scheduling.scheduler import Scheduler, ref_of
from berth.host.scheduling.workstation import NODE
from berth.model.answers import Reason, Start
from berth.model.pod import Pod
from berth.model.refusal import FixKind, Shortfall
from berth.model.shares import ShareGrant
from berth.operations.waiting import steady_time
from berth.queues.order import rank

Reasons = tuple[Reason, ...]

_IN_LINE = Reason("InLine", "it is about to start", 0)
_MOST_DETAILED_TASKS = 1000
_FIX_KINDS = FixKind.UNCORDON, FixKind.WAIT, FixKind.RAISE, FixKind.LESS
_ALL = Selection()
_CONDITIONS = {
    "success": "",
    "end": " has ended",
    "failure": " has failed",
    "start": " has started",
}


class Reporter:
    """Builds listings and explanations. It is good only until the engine next changes."""

    def __init__(self, scheduler: Scheduler, *, with_starts: bool = True) -> None:
        """Unless `with_starts`, a listing has no estimates."""
        self._scheduler, self._with_starts = scheduler, with_starts
        scheduler.engine.settle_arrivals(steady_time())
        adviser = Adviser(scheduler.engine, kinds=_FIX_KINDS, name_of=_display_name)
        self._explainer = JobExplainer(scheduler.engine, adviser)
        self._reasons: dict[Hashable, tuple[Reasons, str | None]] = {}
        self._busy = Counter(ref.job for ref in scheduler.running)
        self._mounting = scheduler.runs.volumes.jobs()

    def listing(
        self, ended: bool, most: int | None, selection: Selection = _ALL, fold: bool = False
    ) -> tuple[list[JobRow], dict[str, int]]:
        scheduler, selection = self._scheduler, selection or _ALL
        running = sorted(scheduler.running.values(), key=lambda run: run.started)
        jobs = list(scheduler.job_table.jobs.values())
        if selection:
            jobs = [job for job in jobs if _is_in(job.header, selection)]
            running = [
                run
                for run in running
                if _is_in(run.job, selection) and selection.has_task(run.ref, "running")
            ]
            waiting = sum(len(self._waiting_tasks(job, selection)) for job in jobs)
        else:
            waiting = sum(map(len, jobs)) - len(running)
        estimates = self._estimates() if self._with_starts else {}
        rows = chain(map(self._running, running), self._waiting(jobs, estimates, selection))
        counts = {"running": len(running), "waiting": waiting}
        if ended:
            found = EndedJobs(scheduler.store, selection)
            rows = chain(rows, found.folded() if fold else found.rows(most))
            counts |= found.counts()
        return list(islice(rows, most)), counts

    def details(self, header: JobHeader, ref: JobRef, may_see: bool) -> protocol.JobDetails:
        scheduler = self._scheduler
        rows = [self._running(run) for run in scheduler.running.values() if ref.covers(run.ref)]
        details = []
        job = scheduler.job_table.jobs.get(ref.job)
        if job is not None and job.has(ref.task) and ref not in scheduler.running:
            rows += self._waiting([job], self._estimates(up_to=ref.job))
            details = _in_words(self.shortfalls(job, rows[-1].start if rows else None))
        ended = [task for task in scheduler.store.tasks(ref) if task.ended is not None]
        ended.sort(key=lambda task: task.state == "succeeded")
        rows += (ended_row(header, task) for task in ended[:_MOST_DETAILED_TASKS])
        if not may_see:
            return protocol.JobDetails(rows, details, None, None)
        command = scheduler.store.program(header.id).stages[-1][0]
        return protocol.JobDetails(
            rows, details, list(map(_text, command.argv)), _text(command.folder)
        )

    def shortfalls(self, job: Job, start: Start | None) -> tuple[Shortfall, ...]:
        """`start` counts the jobs ahead in line, so the one that it names is also waited for."""
        answer = self._explainer.advise(first) if (first := self._first_task(job)) else None
        if answer is None or answer.nearest is None:
            return ()

        def with_last(each: Shortfall) -> Shortfall:
            if each.kind is not FixKind.WAIT or start is None or start.after in each.blockers:
                return each
            fix = f"{each.fix}, and then for job {start.after.rpartition('/')[2]}"
            return replace(each, fix=fix, blockers=(*each.blockers, start.after))

        return tuple(map(with_last, answer.nearest.shortfalls))

    def why(self, job: Job) -> tuple[Reasons, str | None]:
        """Why its next task waits, and in which queue. Jobs that ask alike share the answer."""
        header, spec = job.header, job.header.spec
        if spec.held_by:
            why = f"it is held by {spec.held_by}, until `berth release {header.id}`"
            return (Reason("Held", why, 0),), None
        if job.blockers:
            named = dict.fromkeys(
                f"{ref} (which did not succeed: this waits for `berth rerun {ref}`)"
                if awaits_rerun
                else f"{ref}{_CONDITIONS[dependency.on]}"
                for dependency, (ref, awaits_rerun) in sorted(
                    job.blockers.items(), key=lambda each: each[1].ref.job
                )
            )
            return (Reason("Dependency", f"runs after job {', '.join(named)}", 0),), None
        if job.backing_off and len(job) - self._busy[header.id] == len(job.backing_off):
            until, why = min(job.backing_off.values())
            seconds = max(math.ceil(until - time.time()), 0)
            return (Reason("BackOff", f"{why}; the next starts in {seconds} s", 0),), None
        if spec.cap and self._busy[header.id] >= spec.cap:
            return (Reason("ArrayCap", f"its array runs at most {spec.cap} at once", 0),), None
        if self._scheduler.offers.awaits_gang(job):
            why = "it mounts its claims once enough of its gang can start"
            return (Reason("GangIncomplete", why, 0),), None
        if header.id in self._mounting:
            waiting = [JobRef(header.id, index) for index in job.offered]
            if blocker := self._scheduler.runs.volumes.blocker(waiting):
                return (Reason("VolumeNotMounted", blocker, 0),), None
        key = header.owner.uid, spec.resources, spec.gang
        if (known := self._reasons.get(key)) is None:
            queue = self._scheduler.queue_of(JobRef(header.id, next(iter(job.offered), None)))
            known = self._reasons[key] = self._refusals(job) or (_IN_LINE,), queue
        return known

    def devices(self) -> list[protocol.Device]:
        scheduler, devices = self._scheduler, []
        allocations = [
            (held.pod, allocation)
            for held in scheduler.engine.cache.on(NODE)
            for share_grant in held.allotments
            if isinstance(share_grant, ShareGrant)
            for allocation in share_grant.allocations
        ]
        for gpu in scheduler.machine.gpus:
            own = [
                (pod, allocation) for pod, allocation in allocations if allocation.card == gpu.uuid
            ]
            left = scheduler.machine.available(gpu) - sum(each.memory for _, each in own)
            free = 0 if any(each.cores for _, each in own) else max(left, 0)
            state = "held" if not free else "shared" if own else "free"
            if any(not pod.demand.resources for pod, _ in own):
                state = "busy"
            if gpu.fault or not scheduler.cordons.isdisjoint((gpu.uuid, NODE)):
                state = f"unusable: {gpu.fault}" if gpu.fault else "cordoned"
            holders = [
                f"{pod.namespace}: {_display_name(pod)}{self._idle(pod, gpu.position)}"
                for pod, _ in own
            ]
            devices.append(
                protocol.Device(gpu.position, gpu.uuid, gpu.model, state, gpu.memory, free, holders)
            )
        return devices

    def _idle(self, pod: Pod, index: int) -> str:
        run = self._scheduler.running.get(ref_of(pod)) if pod.demand.resources else None
        return f" (idle for {run.idle[index]})" if run and index in run.idle else ""

    def _first_task(self, job: Job) -> Task | None:
        tasks = (self._scheduler.engine.tasks.get(pod.uid) for pod in job.offered.values())
        return next(filter(None, tasks), None)

    def _refusals(self, job: Job) -> Reasons:
        if (task := self._first_task(job)) is None:
            return ()
        found = self._explainer.explain(task).reasons
        return tuple(Reason(each.refusal.code, reason_text(each), each.nodes) for each in found)

    def _running(self, run: Run) -> JobRow:
        row = row_of(run.job, str(run.ref), "stopping" if run.stop else "running", run.grant)
        row.started, row.queue = run.started, self._scheduler.queue_of(run.ref)
        row.message = (
            run.stop.note if run.stop else "; ".join(filter(None, (run.warning, run.idle_note)))
        )
        row.used, row.restarts = run.files.used(), run.restarts.total
        return row

    def _waiting_tasks(self, job: Job, selection: Selection) -> list[Index]:
        number, running = job.header.id, self._scheduler.running
        if selection is _ALL and number not in self._busy:
            return [*job.offered, *job.backing_off, *job.held_back]
        if not selection.has_state("held" if job.header.spec.held_by else "waiting"):
            return []
        offered = [index for index in job.offered if JobRef(number, index) not in running]
        tasks = [*offered, *job.backing_off, *job.held_back]
        if ranges := selection.task_ranges(number):
            return [index for index in tasks if any(each.has_task(index) for each in ranges)]
        return tasks

    def _waiting(
        self, jobs: Iterable[Job], estimates: dict[int, Estimate], selection: Selection = _ALL
    ) -> Iterator[JobRow]:
        for job in jobs:
            header = job.header
            if not (tasks := self._waiting_tasks(job, selection)):
                continue
            row = row_of(header, str(header.id), "waiting", None)
            if tasks[0] is not None:
                row.tasks, row.indices = len(tasks), spans(tasks)
            if job.restarts:
                row.restarts = max(job.restarts.get(index, (0,))[0] for index in tasks)
            row.reasons, row.queue = self.why(job)
            if (first := estimates.get(header.id)) and first.after:
                named = first._replace(after=replace(first.after, name=_display_name(first.after)))
                words = named.describe(steady_time(), None, None)
                moment = first.start if first.is_known else None
                row.start = Start(moment, first.after.full_name, words)
            yield row

    def _estimates(self, up_to: int | None = None) -> dict[int, Estimate]:
        """By job, its earliest. Only the head of the queue has one, and none behind `up_to`."""
        engine = self._scheduler.engine
        head = heapq.nsmallest(MOST_ESTIMATES, engine.tasks.values(), lambda task: rank(task.pod))
        while head and up_to not in (None, ref_of(head[-1].pod).job):
            head.pop()
        latest_first = sorted(in_turn(engine, head).items(), key=lambda each: -each[1].start)
        return {ref_of(engine.tasks[uid].pod).job: estimate for uid, estimate in latest_first}


def _is_in(job: JobHeader, selection: Selection) -> bool:
    return selection.has_job(job.id, job.owner.name, job.spec.name)


def _in_words(shortfalls: Sequence[Shortfall]) -> list[str]:
    if fixes := [each.fix for each in shortfalls if each.fix]:
        return [f"{shortfalls[0].message}. Fix: {'. Or: '.join(fixes)}"]
    return [each.message for each in shortfalls]


def _display_name(pod: Pod) -> str:
    """A process that Berth did not start asks for nothing."""
    return f"job {pod.name}" if pod.demand.resources else pod.name


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
