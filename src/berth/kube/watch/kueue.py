"""Kueue's AdmissionChecks and, only once one of them is Berth's, all that answering it takes."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, Protocol

from msgspec.structs import replace

from berth.engine.api import Event, ObjectGone, ObjectSeen
from berth.formats import dra, kueue
from berth.formats.dra import requests
from berth.formats.dra.shapes import ResourceClaimTemplate
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.plugins import Admission
from berth.formats.kueue import shapes
from berth.formats.kueue.check_shapes import Workload
from berth.formats.kueue.gangs import CLAIM_TEMPLATE
from berth.formats.objects import unmodelled
from berth.kube.api import ApiError, Client, Ref, Reflector, Resource
from berth.kube.api.resources import discover
from berth.kube.watch.view import PRIORITY_CLASSES, ClusterView
from berth.model.claims import ClaimKey, ClaimTemplate
from berth.model.pod import Pod
from berth.model.quantities import QuantityError
from berth.operations.waiting import until_set
from berth.queues.kueue.values import CAPACITY_CONTROLLER

log = logging.getLogger(__name__)

CHECK, WORKLOAD, FLAVOR = "AdmissionCheck", "Workload", "ResourceFlavor"
_TEMPLATE = "ResourceClaimTemplate"
_LOOK_AGAIN = 5.0
_OF_ADMISSION: dict[Resource, type[schema.Object]] = {
    Resource("v1", "LimitRange", "limitranges"): schema.LimitRange,
    Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"): schema.RuntimeClass,
    PRIORITY_CLASSES: schema.PriorityClass,
}


class Listener(Protocol):
    """Is told of Workloads, and of any change to Berth's checks."""

    def checks_changed(self) -> None: ...

    def workload_seen(self, stored: Workload) -> None: ...

    def workload_gone(self, ref: Ref) -> None: ...


class KueueWatches:
    """Follows them in whichever version is served, and is the `Surroundings` of a Workload."""

    def __init__(
        self,
        client: Client,
        view: ClusterView,
        listener: Listener,
        deliver: Callable[[Event], object],
    ) -> None:
        self.checks: dict[str, shapes.AdmissionCheck] = {}
        """Berth's."""
        self.flavors: dict[str, shapes.FlavorSpec] = {}
        self.would_own = view.would_own
        self._client, self._view, self._listener, self._deliver = client, view, listener, deliver
        self._reflectors: dict[str, Reflector[Any]] = {}
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._is_discovering = True
        self._has_first_check = asyncio.Event()
        self._of_admission: dict[str, schema.Object] = {}
        self._admission: Admission | None = None

    def resource(self, kind: str) -> Resource | None:
        return reflector.resource if (reflector := self._reflectors.get(kind)) else None

    @property
    def lag(self) -> str | None:
        """Promised room is restored first. No failure is waited out, as all pods would wait."""
        if self._is_discovering:
            return f"discovering {kueue.GROUP}"
        for each in self._reflectors.values():
            if not (each.synced.is_set() or each.error):
                return f"listing {each.resource.plural}"
        return None

    @property
    def problems(self) -> list[str]:
        broken = (each.resource for each in self._reflectors.values() if each.error and self.checks)
        return [f"cannot follow {each.plural} for the admission check" for each in broken]

    @property
    def forbidden(self) -> list[str]:
        """The kinds without which no answer can be given, and that Berth may not read."""
        needed = filter(None, map(self._reflectors.get, (WORKLOAD, FLAVOR)))
        return [
            each.resource.plural
            for each in needed
            if each.error and each.error.status == HTTPStatus.FORBIDDEN
        ]

    def admitted(self, pod: schema.Pod) -> Pod:
        self._admission = self._admission or Admission(
            self._of_admission.values(), self._view.version.current
        )
        spec, refusals = self._admission.admit(pod.spec, pod.namespace)
        read = self._view.read_template(replace(pod, spec=spec))
        if any(self._reflectors[each.kind].error for each in _OF_ADMISSION):
            return read  # A class may only seem to be missing.
        return replace(read, obstacles=(*refusals, *read.obstacles))

    def awaits_webhook(self, pod: schema.Pod) -> bool:
        rows = map(unmodelled.CONSTRAINTS.get, unmodelled.marks_of(pod.metadata))
        return any(row and row.by_webhook for row in rows)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._has_first_check.clear()
                # A watch that loses its version finds its kind empty.
                if not self.checks or self._is_discovering or WORKLOAD not in self._reflectors:
                    await self._discover(tasks)
                await until_set(self._has_first_check, _LOOK_AGAIN)

    async def _discover(self, tasks: asyncio.TaskGroup) -> None:
        try:
            served = await discover(self._client, kueue.GROUP)
            devices = await discover(self._client, dra.GROUP) if self.checks else {}
        except ApiError as error:
            log.debug("cannot discover Kueue's kinds: %s", error)
            self._is_discovering = False
            return
        follow = partial(self._follow, tasks)
        follow(served.get(CHECK), shapes.AdmissionCheck, self._check_seen, self._check_gone)
        if self._has_first_check.is_set():  # It came while the kinds were asked for.
            return
        if self.checks:
            listener = self._listener
            for resource, shape in _OF_ADMISSION.items():
                follow(resource, shape, self._rule_seen, self._rule_gone)
            templates = devices.get(_TEMPLATE)
            follow(templates, ResourceClaimTemplate, self._template_seen, self._template_gone)
            follow(served.get(FLAVOR), shapes.ResourceFlavor, self._flavor_seen, self._flavor_gone)
            follow(served.get(WORKLOAD), Workload, listener.workload_seen, listener.workload_gone)
        self._is_discovering = False

    def _follow(
        self,
        tasks: asyncio.TaskGroup,
        resource: Resource | None,
        shape: type[schema.Object],
        seen: Callable[[Any], None],
        gone: Callable[[Ref], None],
    ) -> None:
        if resource is None or resource == self.resource(resource.kind):
            return
        if watch := self._watches.get(resource.kind):
            watch.cancel()
        reflector = self._reflectors[resource.kind] = Reflector(
            self._client, resource, shape, on_update=seen, on_delete=gone, optional=True
        )
        self._watches[resource.kind] = tasks.create_task(reflector.run())

    def _check_seen(self, stored: shapes.AdmissionCheck) -> None:
        if not (stored.spec and stored.spec.controller_name == CAPACITY_CONTROLLER):
            return
        if not self.checks:
            self._is_discovering = True
            self._has_first_check.set()
        self.checks[stored.name] = stored
        self._listener.checks_changed()

    def _check_gone(self, ref: Ref) -> None:
        if self.checks.pop(ref.name, None):
            self._listener.checks_changed()

    def _flavor_seen(self, stored: shapes.ResourceFlavor) -> None:
        self.flavors[stored.name] = stored.spec or shapes.FlavorSpec()

    def _flavor_gone(self, ref: Ref) -> None:
        self.flavors.pop(ref.name, None)

    def _rule_seen(self, stored: schema.Object) -> None:
        self._of_admission[stored.metadata.uid or ""], self._admission = stored, None

    def _rule_gone(self, ref: Ref) -> None:
        self._of_admission.pop(ref.uid, None)
        self._admission = None

    def _template_seen(self, stored: ResourceClaimTemplate) -> None:
        try:
            [template] = requests.templates(stored)
        except QuantityError as error:
            log.warning("cannot read %s %s: %s", _TEMPLATE, stored.name, error)
        else:
            self._deliver(ObjectSeen(replace(template, name=CLAIM_TEMPLATE + template.name)))

    def _template_gone(self, ref: Ref) -> None:
        self._deliver(ObjectGone(ClaimTemplate, ClaimKey(ref.namespace, CLAIM_TEMPLATE + ref.name)))
