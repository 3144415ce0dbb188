"""Keeps the engine's picture of the cards true: which there are, and what else computes on them."""

import asyncio
from collections import Counter
from contextlib import suppress

import psutil

from berth.host.ipc.protocol import Notice
from berth.host.scheduling import workstation
from berth.host.scheduling.runs import Run
from berth.host.scheduling.scheduler import Scheduler
from berth.machine import nvml, processes
from berth.model.pod import Pod

POLL_SECONDS = 2.0
MPS_SERVER = "nvidia-cuda-mps-server"


class GpuMonitor:
    """Polls NVML, and tells the engine of the cards and of processes that are not Berth's."""

    def __init__(self, scheduler: Scheduler, library: nvml.Nvml) -> None:
        self._scheduler, self._nvml = scheduler, library
        self._reading = asyncio.Lock()
        self._foreign: dict[str, Pod] = {}
        self.driver = ""
        self.has_mps = False

    async def serve(self) -> None:
        """Asking keeps idle cards awake, so they are left alone while no job wants one."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._scheduler.job_table.gpu_jobs:
                await self.refresh()

    async def refresh(self) -> None:
        scheduler = self._scheduler
        async with self._reading:
            reading = await asyncio.to_thread(self._nvml.read)
        self.driver, scheduler.machine.gpus, scheduler.machine.links = reading
        scheduler.update_node()
        runs = {}
        for run in scheduler.running.values() if reading.gpus else ():
            if run.grant.gpus and (record := scheduler.runs.record(run)):
                runs[record.supervisor] = run
        used: Counter[tuple[Run, str]] = Counter()
        foreign, self.has_mps = {}, False
        for gpu in reading.gpus:
            for pid, memory in gpu.processes:
                owner = next(
                    (runs[each] for each in processes.ancestors(pid) if each in runs), None
                )
                if owner and any(own.uuid == gpu.uuid for own in owner.grant.gpus):
                    used[owner, gpu.uuid] += memory
                elif (described := _describe(pid))[1] == MPS_SERVER:
                    self.has_mps = True
                else:
                    pod = workstation.foreign_process(gpu.uuid, *described, pid, memory)
                    foreign[pod.uid] = pod
        for uid in self._foreign.keys() - foreign.keys():
            scheduler.loop.remove_pod(uid)
        for pod in foreign.values():
            if pod != self._foreign.get(pod.uid):
                scheduler.loop.put_pod(pod)
        self._foreign = foreign
        for run in runs.values():
            _report_excess(run, used)


def _report_excess(run: Run, used: Counter[tuple[Run, str]]) -> None:
    for gpu in run.grant.gpus:
        if (amount := used[run, gpu.uuid]) > gpu.memory and not run.warning:
            run.warning = (
                f"it used {amount:,} MiB of GPU {gpu.index}; its share is {gpu.memory:,} MiB"
            )
            run.send(Notice(run.warning))


def _describe(pid: int) -> tuple[str, str]:
    """Its user and its name. Its arguments are nobody else's business."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.username(), process.name()
    return "unknown", "a process"
