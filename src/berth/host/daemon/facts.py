"""What `berth doctor` says of the machine, and of how each limit is enforced."""

import os

from berth.host.scheduling.scheduler import Scheduler
from berth.machine.mps import Mps
from berth.machine.users import user_name


def facts(scheduler: Scheduler) -> dict[str, str]:
    machine, parents = scheduler.machine, scheduler.runs.launcher.cgroups
    kernel = f"enforced by cgroup v{parents.version}, under"
    return {
        "pid": str(os.getpid()),
        "machine": f"{machine}; NUMA nodes: {len(machine.topology.numa)}",
        "cpus": f"{kernel} {parents.cpuset}"
        if parents.cpuset
        else "pinned by affinity, which polling restores if a job widens it",
        "memory": f"{kernel} {parents.memory}" if parents.memory else "enforced by polling",
        "gpus": machine.driver,
        "devices": f"{kernel} {parents.devices}"
        if scheduler.runs.isolates_cards
        else "named in CUDA_VISIBLE_DEVICES, which a job can ignore",
        "shares": _shares(machine.mps),
        "queues": "from queues.yaml" if scheduler.queues else "one for each user, shared fairly",
        "cordons": ", ".join(sorted(scheduler.cordons)) or "none",
    }


def _shares(mps: Mps | None) -> str:
    if mps is None:
        return "bookkeeping only, as MPS does not run; a job that exceeds its share is reported"
    if mps.takes_turns:
        return "enforced by MPS, for one user at a time, as it runs without -multiuser-server"
    return "enforced by MPS" + (f", for {user_name(mps.owner)} alone" if mps.owner else "")
