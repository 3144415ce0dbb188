"""Keeps the engine's picture of the cards true: which there are, and what else is on them."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from berth.host.ipc.protocol import Notice
from berth.host.jobs.values import GpuUse
from berth.host.scheduling import gpu_use
from berth.host.scheduling.runs import Run
from berth.host.scheduling.scheduler import Scheduler
from berth.host.supervisor.messages import Remark
from berth.machine import mps, processes
from berth.machine.gpus import MOST_DISPLAY_MEMORY, Gpu, GpuSource, Process
from berth.model.pod import Pod
from berth.model.times import format_duration

POLL_SECONDS = 2.0

Holdings = Mapping[tuple[Run, str], Sequence[Process]]
"""The processes of each run, on each of its own cards."""


class GpuMonitor:
    """Polls NVML. It tells the engine of cards and outside processes, and runs of their use."""

    def __init__(self, scheduler: Scheduler, source: GpuSource, idle_after: float) -> None:
        self._scheduler, self._source, self._idle_after = scheduler, source, idle_after
        self._reading = asyncio.Lock()
        self._foreign: dict[str, Pod] = {}
        self._read_at = time.monotonic()

    async def serve(self) -> None:
        """NVML keeps idle cards awake and in use, so it is shut down while no job wants one."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._scheduler.job_table.gpu_jobs:
                await self.refresh()
            elif time.monotonic() - self._read_at >= POLL_SECONDS:
                async with self._reading:
                    await asyncio.to_thread(self._source.close)

    async def refresh(self) -> None:
        scheduler, machine = self._scheduler, self._scheduler.machine
        async with self._reading:
            reading = await asyncio.to_thread(self._source.read)
        seconds, self._read_at = time.monotonic() - self._read_at, time.monotonic()
        turns = machine.mps_turns
        machine.see(reading, mps.find())
        runs = [run for run in scheduler.running.values() if run.grant.gpus]
        holdings, foreign = self._sort_processes(runs)
        machine.overhead = _overhead(machine.gpus, runs, holdings, foreign)
        scheduler.update_node()
        if machine.mps_turns != turns:
            scheduler.offers.resend_gpu_pods()
        self._tell_engine(foreign)
        for run in runs:
            self._sample(run, holdings, min(seconds, time.time() - run.started))

    def _sort_processes(self, runs: Sequence[Run]) -> tuple[Holdings, list[tuple[Gpu, Process]]]:
        """Those of the runs, and the outside ones that keep a whole-card job away."""
        records = ((run.files.record(), run) for run in runs)
        by_supervisor = {record.supervisor: run for record, run in records if record}
        holdings, foreign = defaultdict(list), []
        for gpu in self._scheduler.machine.gpus:
            for process in gpu.processes or ():
                owners = filter(None, map(by_supervisor.get, processes.ancestors(process.pid)))
                owner = next(owners, None)
                if owner and any(own.uuid == gpu.uuid for own in owner.grant.gpus):
                    holdings[owner, gpu.uuid].append(process)
                elif _is_in_the_way(process, gpu):
                    foreign.append((gpu, process))
            if gpu.unlisted > MOST_DISPLAY_MEMORY and not _is_held(gpu, runs):
                foreign.append((gpu, Process(0, gpu.unlisted)))
        return holdings, foreign

    def _tell_engine(self, foreign: Sequence[tuple[Gpu, Process]]) -> None:
        machine, loop = self._scheduler.machine, self._scheduler.loop
        pods = [machine.foreign_pod(gpu.uuid, *_describe(it.pid), it) for gpu, it in foreign]
        known, self._foreign = self._foreign, {pod.uid: pod for pod in pods}
        for pod in pods:
            if pod != known.get(pod.uid):
                loop.put_pod(pod)
        for uid in known.keys() - self._foreign.keys():
            loop.remove_pod(uid)

    def _sample(self, run: Run, holdings: Holdings, seconds: float) -> None:
        cards, grant = {gpu.uuid: gpu for gpu in self._scheduler.machine.gpus}, run.grant
        uses = {use.index: use for use in run.files.used().gpus}
        for granted in (each for each in grant.gpus if each.uuid in cards):
            gpu, own = cards[granted.uuid], holdings.get((run, granted.uuid), ())
            use = gpu_use.sampled(uses.get(granted.index), granted, gpu, own, grant.shared, seconds)
            uses[granted.index] = use
            if grant.shared and (use.memory or 0) > granted.memory and not run.warning:
                run.warning = (
                    f"it used {use.memory:,} MiB of GPU {granted.index};"
                    f" its share is {granted.memory:,} MiB"
                )
                run.send(Notice(run.warning))
        run.files.keep_gpu_use(tuple(uses.values()))
        self._point_out([it for it in uses.values() if it.idle_seconds >= self._idle_after], run)

    def _point_out(self, idle: Sequence[GpuUse], run: Run) -> None:
        is_news = not run.idle.keys() >= {use.index for use in idle}
        run.idle = {use.index: format_duration(use.idle_seconds) for use in idle}
        if is_news:
            run.send(Remark(run.idle_note))


def _is_in_the_way(process: Process, gpu: Gpu) -> bool:
    """On a card that takes one process, even a remote desktop's context is that one."""
    if process.is_display and not (gpu.is_exclusive and process.computes):
        return False
    return _describe(process.pid)[1] != mps.SERVER


def _is_held(gpu: Gpu, runs: Sequence[Run]) -> bool:
    return any(own.uuid == gpu.uuid for run in runs for own in run.grant.gpus)


def _overhead(
    gpus: Sequence[Gpu],
    runs: Sequence[Run],
    holdings: Holdings,
    foreign: Sequence[tuple[Gpu, Process]],
) -> dict[str, int]:
    """By card, the memory in use that no pod stands for: displays', unlisted, or above a share."""
    cards, counted = {gpu.uuid: gpu for gpu in gpus}, Counter[str]()
    for gpu, process in foreign:
        counted[gpu.uuid] += process.memory or 0
    for run in runs:
        for granted in (each for each in run.grant.gpus if each.uuid in cards):
            own = holdings.get((run, granted.uuid), ())
            memory = gpu_use.memory_of(cards[granted.uuid], own, run.grant.shared)
            counted[granted.uuid] += min(
                granted.memory if memory is None else memory, granted.memory
            )
    return {gpu.uuid: max(gpu.used - counted[gpu.uuid], 0) for gpu in gpus}


def _describe(pid: int) -> tuple[str, str]:
    """Its user and its name. Its arguments are nobody else's business."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.username(), process.name()
    return "unknown", "a process"
