"""Following every kind in `OBJECT_KINDS`, in whichever version the cluster serves.

A cluster may lack any of them, gain one with a CRD, or forbid Berth to read it. Pods that do not
depend on such a kind are scheduled all the same.
"""

import asyncio
import logging
from collections.abc import Callable, Hashable
from functools import partial
from http import HTTPStatus
from typing import Any, Protocol

from berth.engine.api import Event, ObjectGone, ObjectSeen
from berth.formats import dra
from berth.formats.kubernetes import schema
from berth.formats.objects.kinds import OBJECT_KINDS
from berth.kube.api import ApiError, Client, Ref, Reflector, Resource
from berth.kube.api.resources import discover
from berth.model.objects import ClusterObject
from berth.model.quantities import QuantityError

log = logging.getLogger(__name__)

KindKey = tuple[str, str]
"""An API group and a kind."""

BUDGETS = "policy", "PodDisruptionBudget"
_LOOK_AGAIN = 5.0
_AFTER_FAILURE = 0.5
_LIVE = [key for key, kind in OBJECT_KINDS.items() if kind.live]


class ObjectHandler(Protocol):
    """Reads what the model leaves out of a kind's objects, and is told before the engine."""

    def seen(self, kind: KindKey, stored: Any) -> None: ...

    def gone(self, kind: KindKey, ref: Ref) -> None: ...


class ObjectWatches:
    """Discovers and watches the optional kinds, and turns their objects into events."""

    def __init__(self, client: Client, deliver: Callable[[Event], object]) -> None:
        self.handlers: dict[KindKey, list[ObjectHandler]] = {key: [] for key in _LIVE}
        self._client, self._deliver = client, deliver
        self._reflectors: dict[KindKey, Reflector[Any]] = {}
        self._served = {key: asyncio.Event() for key in _LIVE}
        self._watches: dict[KindKey, asyncio.Task[None]] = {}
        self._undiscovered: dict[str, ApiError | None] = {group: None for group, _ in _LIVE}
        self._known: dict[KindKey, dict[str, set[tuple[type[ClusterObject], Hashable]]]] = {
            key: {} for key in _LIVE
        }
        """The objects that each object gave, by its UID."""

    def resource(self, kind: KindKey) -> Resource | None:
        """Where the cluster serves it, if it does."""
        return reflector.resource if (reflector := self._reflectors.get(kind)) else None

    async def until_served(self, kind: KindKey) -> None:
        await self._served[kind].wait()

    def is_current(self, kind: KindKey) -> bool:
        reflector = self._reflectors.get(kind)
        return reflector is not None and reflector.synced.is_set() and not reflector.error

    @property
    def problems(self) -> list[str]:
        """The kinds that the cluster may have, and that cannot be followed."""
        groups = [f"cannot discover {name}" for name, error in self._undiscovered.items() if error]
        broken = [(key, each) for key, each in self._reflectors.items() if each.error]
        return groups + [_cannot_follow(key, each.resource) for key, each in broken]

    @property
    def lag(self) -> str | None:
        """Why decisions must wait, if they must."""
        for group, error in self._undiscovered.items():
            if _is_awaited(group, error):
                return f"discovering {group or 'v1'}"
        for key, reflector in self._reflectors.items():
            if reflector.error:
                if _is_awaited(key[0], reflector.error):
                    return _cannot_follow(key, reflector.resource)
            elif not reflector.synced.is_set():
                return f"listing {reflector.resource.plural}"
        return None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for group in list(self._undiscovered):
                tasks.create_task(self._discover(group, tasks))

    async def _discover(self, group: str, tasks: asyncio.TaskGroup) -> None:
        kinds = [key for key in _LIVE if key[0] == group]
        while True:
            # A watch that loses its version finds its kind empty, so only those are looked for.
            if lacking := [key for key in kinds if not self._known[key]]:
                try:
                    served = await discover(self._client, group)
                except ApiError as error:
                    if group in self._undiscovered:
                        self._undiscovered[group] = error
                        await asyncio.sleep(_AFTER_FAILURE)
                        continue
                else:
                    for key in lacking:
                        self._follow(key, served.get(key[1]), tasks)
                    self._undiscovered.pop(group, None)
            await asyncio.sleep(_LOOK_AGAIN)

    def _follow(self, key: KindKey, resource: Resource | None, tasks: asyncio.TaskGroup) -> None:
        if resource == self.resource(key) or self._known[key]:
            return
        if self._reflectors.pop(key, None):
            self._watches.pop(key).cancel()
        if resource:
            reflector = self._reflectors[key] = Reflector(
                self._client,
                resource,
                OBJECT_KINDS[key].shape,
                on_update=partial(self._seen, key),
                on_delete=partial(self._gone, key),
                optional=key != BUDGETS,  # Every cluster has them, so a 404 is a fault.
            )
            self._watches[key] = tasks.create_task(reflector.run())
            self._served[key].set()

    def _seen(self, key: KindKey, stored: schema.Object) -> None:
        metadata = stored.metadata
        try:
            cluster_objects = list(OBJECT_KINDS[key].convert(stored))
        except (QuantityError, schema.InvalidObject) as error:
            log.warning("cannot read %s %s: %s", key[1], metadata.name, error)
            cluster_objects = []
        for handler in self.handlers[key]:
            handler.seen(key, stored)
        known, uid = self._known[key], metadata.uid or ""
        before = known.get(uid, set())
        known[uid] = {(type(each), each.key) for each in cluster_objects}
        for lost in before - known[uid]:
            self._deliver(ObjectGone(*lost))
        for cluster_object in cluster_objects:
            self._deliver(ObjectSeen(cluster_object))

    def _gone(self, key: KindKey, ref: Ref) -> None:
        for handler in self.handlers[key]:
            handler.gone(key, ref)
        for lost in self._known[key].pop(ref.uid, ()):
            self._deliver(ObjectGone(*lost))


def _is_awaited(group: str, error: ApiError | None) -> bool:
    """Without some claims, their devices would look free. No other failure is waited out."""
    return error is None or (group == dra.GROUP and error.status != HTTPStatus.FORBIDDEN)


def _cannot_follow(key: KindKey, resource: Resource) -> str:
    return f"cannot follow {resource.plural}.{key[0]}".rstrip(".")
