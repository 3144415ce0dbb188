"""Volcano's Queue, and the ConfigMap of its scheduler."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from berth.formats.dialects.common import amounts, annotation, converter
from berth.formats.documents.reader import only_document
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.formats.kubernetes import schema
from berth.model.claims import quota_name
from berth.model.dialects import NODE_GROUP, Dialect, NodeLimit, QueueObject, VolcanoSettings
from berth.model.frozen import FrozenMap
from berth.model.resources import CPU, MEMORY, ON_NODES, Resources
from berth.model.selectors import Selector

GROUP = "scheduling.volcano.sh"
CONFIG_MAP = "volcano-system/volcano-scheduler-configmap"
CONFIG_KEY = "volcano-scheduler.conf"
NODE_GROUP_LIMITS = "volcano.sh/nodegroup-resource-limits"
_DEVICE_CLASS = "deviceclass/"
_EVICTIONS = {
    "reclaim": "reclaim",
    "gangreclaim": "reclaim",
    "preempt": "preempt",
    "gangpreempt": "preempt",
}


class Guarantee(schema.Fields, frozen=True):
    """What no other queue may use, even when it is idle."""

    resource: schema.ResourceList | None = None


class NodeGroups(schema.Fields, frozen=True):
    """Values of the nodes' group label."""

    required: tuple[str, ...] | None = field(default=None, name=schema.REQUIRED)
    preferred: tuple[str, ...] | None = field(default=None, name=schema.PREFERRED)


class Affinity(schema.Fields, frozen=True):
    """The node groups that a queue may use."""

    node_group_affinity: NodeGroups | None = None
    node_group_anti_affinity: NodeGroups | None = None

    @property
    def allowed(self) -> tuple[str, ...] | None:
        """A group that it only prefers to avoid is allowed. None if it names none."""
        near = self.node_group_affinity or NodeGroups()
        far = self.node_group_anti_affinity or NodeGroups()
        wanted = {*(near.required or ()), *(near.preferred or ())}
        allowed = wanted.difference(far.required or ()).union(far.preferred or ())
        return tuple(sorted(allowed)) if allowed or far.required else None


class QueueSpec(schema.Fields, frozen=True):
    """A Volcano queue's place in the tree, and its bounds."""

    parent: str | None = None
    weight: schema.Int32 | None = None
    priority: schema.Int32 | None = None
    reclaimable: bool | None = None
    deserved: schema.ResourceList | None = None
    capability: schema.ResourceList | None = None
    guarantee: Guarantee | None = None
    affinity: Affinity | None = None


class QueueStatus(schema.Fields, frozen=True):
    """Its controller writes the state, and the scheduler what is allocated."""

    state: str | None = None
    allocated: schema.ResourceList | None = None


class Queue(schema.Object, frozen=True):
    """A Queue of `scheduling.volcano.sh`."""

    spec: QueueSpec | None = None
    status: QueueStatus | None = None


class _Arguments(schema.Fields, frozen=True):
    strict: Any = None
    ancestor_reclaim_level: Any = None


class _Plugin(schema.Fields, frozen=True):
    name: str = ""
    arguments: _Arguments | None = None
    enable_hierarchy: bool | None = None
    enable_preemptable: bool | None = None


class _Tier(schema.Fields, frozen=True):
    plugins: tuple[_Plugin, ...] | None = None


class _Configuration(schema.Fields, frozen=True):
    actions: str | None = None
    tiers: tuple[_Tier, ...] | None = None


def _queue(written: Queue, named: QueueObject) -> QueueObject:
    spec, state = written.spec or QueueSpec(), written.status and written.status.state
    capability = _amounts(spec.capability)
    by_capacity = [name for name in capability if f".{_DEVICE_CLASS}" in name]
    by_group = annotation(written, NODE_GROUP_LIMITS, dict[str, schema.ResourceList]) or {}
    if spec.weight is not None and spec.weight < 0:
        raise ValueError("its weight is negative")
    return replace(
        named,
        parent="" if spec.parent == "root" else spec.parent or "",
        weight=spec.weight or 1,
        priority=spec.priority or 0,
        reclaimable=spec.reclaimable is not False,
        entitlement=FrozenMap((k, it) for k, it in _amounts(spec.deserved).items() if it),
        ceiling=FrozenMap((k, it) for k, it in capability.items() if it or k not in (CPU, MEMORY)),
        withheld=FrozenMap(
            (k, it) for k, it in _amounts((spec.guarantee or Guarantee()).resource).items() if it
        ),
        node_groups=(spec.affinity or Affinity()).allowed,
        node_limits=tuple(
            NodeLimit(name, Selector.of({NODE_GROUP: group}), most)
            for group, limits in by_group.items()
            for name, most in amounts(limits).items()
        ),
        state=state if state and state != "Open" else "",
        unmodelled=tuple(f'the capability "{name}"' for name in by_capacity),
    )


def _amounts(written: schema.ResourceList | None) -> Resources:
    return FrozenMap(
        (
            quota_name(name.removeprefix(_DEVICE_CLASS))
            if name.startswith(_DEVICE_CLASS)
            else name,
            n,
        )
        for name, n in amounts(written).items()
    )


queues = converter(Dialect.VOLCANO, _queue)


def as_written(used: Mapping[str, int]) -> dict[str, int]:
    """A queue's usage, under the names that Volcano's status has."""
    suffix = quota_name("")
    return {
        _DEVICE_CLASS + name.removesuffix(suffix) if name.endswith(suffix) else name: amount
        for name, amount in used.items()
        if ON_NODES not in name
    }


def _configuration(text: str) -> _Configuration:
    document = only_document(Text(CONFIG_KEY, bytearray(text.encode())))
    return document.decode(_Configuration) if document else _Configuration()


def abridged(text: str) -> str:
    """Only what `settings` reads, as plugins' other arguments may hold addresses and secrets."""
    try:
        return msgspec.json.encode(_configuration(text)).decode()
    except InputError:
        return "malformed"


def settings(text: str) -> VolcanoSettings:
    """Of the ConfigMap's `CONFIG_KEY`."""
    try:
        written = _configuration(text)
    except InputError as error:
        return VolcanoSettings(fault=str(error))
    plugins = {each.name: each for tier in written.tiers or () for each in tier.plugins or ()}
    actions = [action.strip() for action in (written.actions or "").split(",")]
    if "allocate" not in actions:
        return VolcanoSettings(fault="allocate is not among its actions")
    if "capacity" in plugins and "proportion" in plugins:
        return VolcanoSettings(fault="it has both the capacity and the proportion plugin")
    capacity, gang = plugins.get("capacity", _Plugin()), plugins.get("gang")
    groups = plugins.get("nodegroup", _Plugin())
    is_strict = (groups.arguments or _Arguments()).strict is not False
    levels = (capacity.arguments or _Arguments()).ancestor_reclaim_level
    return VolcanoSettings(
        plugin=next((name for name in ("capacity", "proportion") if name in plugins), ""),
        hierarchy=bool(capacity.enable_hierarchy),
        ancestor_reclaim_level=max(levels, 0) if isinstance(levels, int) else 0,
        evictions=tuple(dict.fromkeys(filter(None, map(_EVICTIONS.get, actions)))),
        preempts_gangs=gang is None or gang.enable_preemptable is False or "gangpreempt" in actions,
        node_groups=("strict" if is_strict else "lenient") if groups.name else "off",
        inherits_node_groups=bool(groups.enable_hierarchy),
    )
