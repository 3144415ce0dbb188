"""The queues that are in force: the file's or the default ones, with the caps of `berth limits`."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.host.jobs.settings import EVERYONE, Caps, Settings
from berth.host.jobs.values import Identity
from berth.model.frozen import FrozenMap
from berth.model.queues import ROOT, Limit, QueueConfig, QueueSpec, User
from berth.model.resources import CPU, MEMORY, PODS
from berth.model.vendors import NVIDIA
from berth.queues.placement import Request, place


class _Queue(NamedTuple):
    spec: QueueSpec
    draining: bool = False


def with_caps(queues: QueueConfig, settings: Settings) -> QueueConfig:
    """They become the root's user limits. Where the file has one too, the lower counts."""
    if not settings.caps:
        return queues
    written = {user: limit for limit in queues.root.limits for user in limit.users}
    limits = [replace(limit, users=()) for limit in queues.root.limits if limit.groups]
    for user in sorted(written.keys() | settings.caps.keys(), key=lambda it: (it == EVERYONE, it)):
        limit = written.get(user) or written.get(EVERYONE) or Limit()
        caps = settings.caps_of(user)
        maximum = FrozenMap(dict(sorted([*limit.maximum.items(), *_amounts(caps)], reverse=True)))
        limits.append(replace(limit, users=(user,), groups=(), maximum=maximum))
    return replace(queues, root=replace(queues.root, limits=tuple(limits)))


def diversion(queues: QueueConfig, owner: Identity, wanted: str) -> str:
    """Where a job that asks for this queue goes instead, and why. Empty if it gets that one."""
    known = {spec.path: _Queue(spec) for spec in queues.root.walk()}
    request, story = Request(User(owner.name, owner.group_names), wanted, owner.name), list[str]()
    path = place(queues.rules, request, known.get, story)
    if not isinstance(path, str):
        return path.message
    name = wanted.lower()
    if path == name or path.endswith("." + name.replace(".", "_dot_")):
        return ""
    why = "; ".join(story) or "the first placement rule does not read a job's queue"
    leaves = [it.removeprefix(f"{ROOT}.") for it, (spec, _) in known.items() if not spec.is_parent]
    there_are = f". The queues are {', '.join(leaves[:10])}" if leaves else ""
    return f'goes to queue {path}, not to "{wanted}": {why}{there_are}'


def _amounts(caps: Caps) -> list[tuple[str, int]]:
    cpus = None if caps.cpus is None else caps.cpus * 1000
    amounts = {NVIDIA.count: caps.gpus, CPU: cpus, MEMORY: caps.memory, PODS: caps.jobs}
    return [(name, amount) for name, amount in amounts.items() if amount is not None]
