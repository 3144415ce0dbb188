"""This machine as the engine's one node, and jobs as its pods."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import psutil
from msgspec.structs import replace

from berth.host.jobs.values import Grant, JobHeader, JobRef, ResourceRequest
from berth.machine import cgroups, sysfs
from berth.machine.gpus import Gpu, Process, Reading
from berth.machine.mps import Mps
from berth.machine.nvidia_devices import DeviceNumber
from berth.model import cards as model_cards
from berth.model import shares
from berth.model.cpus import CoreGrant, CoreRequest, Groups, Topology
from berth.model.cpusets import CpuSet, parse_set
from berth.model.demand import Demand
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.gangs import Budget, Gang, Membership
from berth.model.links import Links
from berth.model.node import Node
from berth.model.pod import Pod, Submission
from berth.model.queues import (
    ROOT,
    Acl,
    PlacementRule,
    QueueConfig,
    QueueSettings,
    QueueSpec,
    Template,
    User,
)
from berth.model.resources import CPU, MEMORY, PODS
from berth.model.selectors import Selector
from berth.model.usage import DAY, Amounts, Span, UsageKey
from berth.model.vendors import NVIDIA
from berth.model.words import counted

NODE = "this machine"
SCHEDULER = "berth"
HALF_LIFE = 7 * DAY
MIB = 1 << 20
SYSTEM_MEMORY_PERCENT = 5
"""Is given to no job."""
SHARES_PER_CARD = 32

_ANY_NUMBER = 1 << 30
"""Of pods. They are counted only for `berth limits --jobs`."""
_CONTAINER = shares.Container("job")
_NOT_PREEMPTIBLE = FrozenMap({"berth/preemptible": "false"})
_WHOLE_CARDS = model_cards.Filter(not_models=(" MIG",))
"""A CUDA process cannot count on more than one MIG instance, nor on one beside a card."""


@dataclass
class Workstation:
    """The machine's hardware, which it describes to the engine and sizes jobs by."""

    topology: Topology
    memory: int
    gpus: tuple[Gpu, ...] = ()
    links: Links | None = None
    driver: str = ""
    device_files: frozenset[DeviceNumber] = frozenset()
    mps: Mps | None = None
    overhead: Mapping[str, int] = field(default_factory=dict)
    """By card, the MiB that are in use and that no pod holds."""

    @classmethod
    def discover(cls) -> "Workstation":
        memory = psutil.virtual_memory().total
        memory = min(memory, cgroups.memory_limit() or memory)
        offered = memory * (100 - SYSTEM_MEMORY_PERCENT) // 100 // MIB * MIB
        return cls(within(sysfs.discover(), sysfs.usable_cpus()), offered)

    def see(self, reading: Reading, mps: Mps | None = None) -> None:
        self.driver, self.gpus, self.links, self.device_files = reading
        self.mps = mps if self.gpus else None

    def offered(self, gpu: Gpu) -> int:
        """The MiB that jobs can have of a card that nothing else uses."""
        return min(gpu.memory, self.memory // MIB) if gpu.is_unified else gpu.memory - gpu.reserved

    def available(self, gpu: Gpu) -> int:
        """The same, beside what uses it now. Never 0, which would mean a card of unknown size."""
        return max(self.offered(gpu) - self.overhead.get(gpu.uuid, 0), 1)

    @property
    def mps_turns(self) -> tuple[bool, bool]:
        """Whether jobs with whole cards, and those with shares, wait for another user's."""
        takes_turns = bool(self.mps and self.mps.takes_turns)
        return takes_turns and any(gpu.is_exclusive for gpu in self.gpus), takes_turns

    def uses_mps(self, uid: int, is_shared: bool) -> bool:
        """A whole card needs no limit, so its job is spared the wait, unless MPS holds the card."""
        mps = self.mps
        return bool(mps and mps.serves(uid) and (self.mps_turns[is_shared] or not mps.takes_turns))

    @cached_property
    def threads(self) -> int:
        return self.topology.cpus.bit_count()

    @cached_property
    def _smallest_core(self) -> int:
        return min(core.bit_count() for core in self.topology.cores)

    def __str__(self) -> str:
        sizes = ", ".join(f"{gpu.memory:,}" for gpu in self.gpus)
        gpus = f"{counted(len(self.gpus), 'GPU')} ({sizes} MiB)"
        cpus = f"{self.threads} CPUs on {len(self.topology.cores)} cores"
        memory = f"{self.memory / 2**30:.1f} GiB of memory for jobs"
        return f"{cpus}, {memory} and {gpus if self.gpus else 'no GPU'}"

    def cards(self, cordons: Collection[str] = (), *, empty: bool = False) -> model_cards.Cards:
        cards = tuple(
            model_cards.Card(
                gpu.uuid,
                gpu.position,
                1 if gpu.is_exclusive and not self.mps else SHARES_PER_CARD,
                self.offered(gpu) if empty else self.available(gpu),
                model=gpu.model,
                numa=gpu.numa or 0,
                healthy=not gpu.fault,
                cordoned=gpu.uuid in cordons,
            )
            for gpu in self.gpus
        )
        is_known = self.links and (self.links.nics or any(map(any, self.links.scores)))
        links = self.links if is_known else model_cards.links_by_numa(cards)
        return model_cards.Cards(
            FrozenMap({NVIDIA.word: cards}), links=FrozenMap({NVIDIA.word: links} if links else {})
        )

    def node(self, cordons: Collection[str] = (), *, empty: bool = False) -> Node:
        """If `empty`, without what is on its cards now."""
        # A queue's share of the GPUs is that of their memory, which also measures parts of cards.
        gpu_memory = sum(gpu.memory for gpu in self.gpus)
        amounts = {CPU: self.threads * 1000, MEMORY: self.memory, PODS: _ANY_NUMBER}
        return Node(
            NODE,
            FrozenMap(amounts | {NVIDIA.memory: gpu_memory}),
            cordoned=NODE in cordons,
            details=(self.cards(cordons, empty=empty), self.topology),
        )

    def with_defaults(self, resources: ResourceRequest) -> ResourceRequest:
        """With defaults: its GPUs' share of cores and memory, or else its cores' share."""
        size, cores = self._smallest_core, self.threads // self._smallest_core
        if resources.gpus and (card := max((gpu.memory for gpu in self.gpus), default=0)):
            whole = len(self.gpus) * card
            part = min(resources.gpus * min(resources.gpu_memory or card, card), whole)
            cpus = resources.cpus or max(cores * part // whole, 1) * size
        else:
            cpus = resources.cpus or size
            part, whole = min(self.whole(cpus), self.threads), self.threads
        memory = resources.memory or max(self.memory * part // whole // MIB, 1) * MIB
        if any(gpu.is_unified for gpu in self.gpus):  # Its share comes out of the same memory.
            memory = max(memory, resources.gpus * resources.gpu_memory * MIB)
        return replace(resources, cpus=cpus, memory=memory)

    def pod(self, job: JobHeader, ref: JobRef, has_queue_file: bool) -> Pod:
        resources, gang, owner = job.spec.resources, job.spec.gang, job.owner
        queue = (
            resources.queue if has_queue_file else default_queue(owner.name, resources.preemptible)
        )
        user = User(owner.name, owner.group_names)
        declared = Gang(owner.name, gang.name, gang.minimum) if gang else None
        details = _details(resources.cpus, resources.gpus, resources.gpu_memory, resources.cards)
        waits = resources.gpus and self.mps_turns[bool(resources.gpu_memory)]
        threads = self.whole(resources.cpus)
        return Pod(
            str(ref),
            str(ref),
            _demand(owner.name, threads, resources.memory, resources.preemptible),
            priority=resources.priority,
            created=job.submitted,
            position=job.id << 32 | (ref.task or 0),
            scheduler=SCHEDULER,
            submission=Submission(str(job.id) if has_queue_file else "", queue, user),
            membership=Membership(declared.name, declared=declared) if declared else None,
            details=(*details, shares.MpsClient(owner.name)) if waits else details,
            time_limit=resources.time_limit or None,
        )

    def foreign_pod(self, uuid: str, user: str, name: str, process: Process) -> Pod:
        """One that Berth did not start. It rules out the whole card, but not a share of it."""
        demand = Demand(EMPTY, user)
        client = [shares.MpsClient(user)] if process.is_mps_client and any(self.mps_turns) else []
        which = f"pid {process.pid}" if process.pid else "not listed"
        pod = Pod(f"{uuid} {process.pid}", f"{name} ({which}, outside Berth)", demand, NODE)
        allocation = shares.DeviceAllocation(_CONTAINER, NVIDIA, uuid, process.memory or 0, 0)
        return replace(pod, details=(shares.ShareGrant.of(pod, NODE, [allocation]), *client))

    def use_of(self, queue: str | None, user: str, grant: Grant, start: float, end: float) -> Span:
        """A card that has since been taken out counts whole."""
        cards = {gpu.uuid: gpu for gpu in self.gpus}
        known = [(it, cards.get(it.uuid)) for it in grant.gpus]
        gpus = sum(it.memory / card.memory if card and grant.shared else 1 for it, card in known)
        model = next((card.model for _, card in known if card), "")
        rate = Amounts(gpus, parse_set(grant.held_cpus).bit_count(), grant.memory / 2**30)
        key = UsageKey(queue or default_queue(user, preemptible=False).lower(), user, model)
        return Span(key, start, max(start, end), Amounts().plus(rate, max(end - start, 0)))

    def default_queues(self) -> QueueConfig:
        """Each user has a queue, and the one that has used least lately goes next.

        Ordinary jobs are guaranteed the whole machine, which lets them evict preemptible ones.
        """
        user = Template(settings=QueueSettings(priority_fence=True, preemption_delay=0))

        def tier(name: str, offset: int, guaranteed: FrozenMap[int]) -> QueueSpec:
            settings = QueueSettings(
                priority_fence=True, priority_offset=offset, takes_turns=True, half_life=HALF_LIFE
            )
            path = f"{ROOT}.{name}"
            return QueueSpec(name, path, True, (), guaranteed, template=user, settings=settings)

        whole = FrozenMap({CPU: self.threads * 1000, MEMORY: self.memory})
        tiers = tier("users", 0, whole), tier("preemptible", -1, EMPTY)
        root = QueueSpec(ROOT, ROOT, True, tiers, submit_acl=Acl(everyone=True))
        return QueueConfig(root, (PlacementRule("provided", create=True),))

    def whole(self, cpus: int) -> int:
        return -(-cpus // self._smallest_core) * self._smallest_core


def within(topology: Topology, cpus: CpuSet) -> Topology:
    def narrowed(groups: Groups) -> Groups:
        return tuple((number, own & cpus) for number, own in groups if own & cpus)

    cores = tuple(core & cpus for core in topology.cores if core & cpus)
    return Topology(cores, *map(narrowed, (topology.sockets, topology.numa, topology.l3)))


def default_queue(user: str, preemptible: bool) -> str:
    name = re.sub(r"[^a-zA-Z0-9_@-]", "_", user)[:64]
    return f"{ROOT}.{'preemptible' if preemptible else 'users'}.{name}"


def no_eviction_budget(user: str) -> Budget:
    """It allows no eviction among the user's jobs that are not preemptible."""
    return Budget(user, "not-preemptible", Selector.of(_NOT_PREEMPTIBLE), allowed=0)


def running(pod: Pod, grant: Grant, is_over_budget: bool = False) -> Pod:
    """The pod as it holds its grant, from which a later daemon's engine learns it too."""
    pinned = CoreGrant(parse_set(grant.cpus), parse_set(grant.held_cpus))
    cores = 0 if grant.shared else model_cards.ALL_CORES
    preemptible = is_over_budget or not pod.demand.labels
    demand = _demand(pod.namespace, pinned.held.bit_count(), grant.memory, preemptible)
    bound = replace(pod, node=NODE, demand=demand)
    allocations = [
        shares.DeviceAllocation(_CONTAINER, NVIDIA, gpu.uuid, gpu.memory, cores)
        for gpu in grant.gpus
    ]
    record = (shares.ShareGrant.of(bound, NODE, allocations),) if allocations else ()
    return replace(bound, details=(*pod.details, pinned, *record))


@lru_cache(maxsize=1024)
def _demand(user: str, threads: int, memory: int, preemptible: bool) -> Demand:
    resources = FrozenMap({CPU: threads * 1000, MEMORY: memory, PODS: 1})
    return Demand(resources, user, EMPTY if preemptible else _NOT_PREEMPTIBLE)


@lru_cache(maxsize=1024)
def _details(
    threads: int, gpus: int, memory: int, ids: tuple[str, ...]
) -> tuple[CoreRequest | shares.Shares, ...]:
    whole = 0 if memory else 100
    each = shares.ShareRequest(_CONTAINER, NVIDIA, gpus, memory, percent=whole, cores=whole)
    each = replace(each, filter=_WHOLE_CARDS) if gpus > 1 else each
    each = replace(each, filter=replace(each.filter, ids=ids)) if ids else each
    # Shares fill one card before they take the next, which keeps cards whole.
    policy = shares.CardPolicy(("binpack",), by_links=gpus > 1)
    cards = [shares.Shares((each,), card_policy=policy)] if gpus else []
    return CoreRequest(threads), *cards
