"""The requests about what is allowed: settings, the queue tree, and what a script may ask for."""

import pwd
from collections.abc import Sequence

from berth.engine.api import shown_queues
from berth.host.ipc import protocol
from berth.host.jobs.settings import EVERYONE, Settings
from berth.host.jobs.values import HostError, Identity
from berth.host.scheduling.batch import host_name
from berth.host.scheduling.queue_rules import diversion
from berth.host.scheduling.scheduler import Scheduler
from berth.model.times import format_duration
from berth.model.words import counted
from berth.operations.waiting import steady_time


def change(scheduler: Scheduler, new: Settings) -> tuple[str, ...]:
    """Returns warnings."""
    if new.max_time and new.default_time > new.max_time:
        default, most = map(format_duration, (new.default_time, new.max_time))
        raise HostError(f"the default time of {default} would be longer than the longest, {most}")
    warnings = []
    for user in new.caps.keys() - scheduler.settings.caps.keys() - {EVERYONE}:
        try:
            pwd.getpwnam(user)
        except (KeyError, ValueError):
            warnings.append(f'this machine has no user "{user}"')
    scheduler.keep_settings(new)
    stuck = []
    for job in scheduler.job_table.jobs.values():
        caps, asked = new.caps_of(job.header.owner.name), job.header.spec.resources
        pairs = (caps.gpus, asked.gpus), (caps.cpus, asked.cpus), (caps.memory, asked.memory)
        if len(job) > len(job.active) and any(cap is not None and n > cap for cap, n in pairs):
            stuck.append(job.header.id)
    if stuck:
        jobs = counted(len(stuck), "waiting job")
        warnings.append(f"{jobs}, such as {stuck[0]}, cannot start until a cap is raised")
    return tuple(warnings)


def queue_rows(scheduler: Scheduler) -> list[protocol.QueueRow]:
    scheduler.engine.settle_arrivals(steady_time())
    return [
        protocol.QueueRow(
            view.spec.path,
            dict(view.spec.guaranteed),
            dict(view.maximum),
            dict(view.used),
            dict(view.demand),
            view.running,
            view.spec.max_applications or None,
            view.spec.managed,
        )
        for view in shown_queues(scheduler.engine)
    ]


def site(scheduler: Scheduler, caller: Identity, names: Sequence[str]) -> protocol.Site:
    machine, settings, queues = scheduler.machine, scheduler.settings, scheduler.queues
    partitions = {name: "" for name in names if name in settings.partitions}
    partitions |= {it: it for it in names if queues and it and not diversion(queues, caller, it)}
    own = settings.caps_of(caller.name)
    caps = {"gpus": own.gpus, "cpus": own.cpus, "memory": own.memory and own.memory >> 20}
    caps["time"] = int(settings.max_time) or None
    return protocol.Site(
        host_name(),
        machine.threads,
        machine.memory >> 20,
        [(gpu.uuid, gpu.model) for gpu in machine.gpus if not gpu.fault],
        partitions,
        {name: amount for name, amount in caps.items() if amount is not None},
    )
