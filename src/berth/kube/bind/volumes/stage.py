"""Waiting for a placement's volumes. A provisioner may take minutes, or for ever."""

import asyncio

from berth.fit.volumes.bindings import Bindings
from berth.fit.volumes.ledger import awaited
from berth.kube.bind.stage import Placement, Stage
from berth.kube.bind.volumes.binder import NotBound, VolumeBinder
from berth.kube.watch.scope import Scope
from berth.kube.write.conditions import ConditionWriter
from berth.model.frozen import of_type
from berth.model.refusal import Reason, Refusal
from berth.model.volumes import Use, VolumeGrant

REPORT_AFTER = 1.0
"""Seconds that a pod waits before its condition says for what. Most claims are bound sooner."""


class VolumeBinding(Stage):
    """Has all of a pod's volume claims bound at once, within the configured time."""

    def __init__(
        self, binder: VolumeBinder, bindings: Bindings, scope: Scope, conditions: ConditionWriter
    ) -> None:
        self._binder, self._bindings = binder, bindings
        self._scope, self._conditions = scope, conditions

    def concerns(self, placement: Placement) -> bool:
        return bool(self._unbound(placement))

    async def run(self, placement: Placement) -> Refusal | None:
        pod, seconds = placement.pod, self._scope.settings.volume_bind_timeout
        uses = self._unbound(placement)
        left, refusal = dict.fromkeys(uses), None

        def reasons() -> tuple[Reason, ...]:
            return tuple(Reason(awaited(use)) for use in left)

        async def bind(use: Use) -> None:
            await self._binder.bind(use)
            del left[use]
            if pod.uid in self._conditions.delays:
                self._conditions.report_delay(pod, reasons())

        try:
            with self._conditions.delay(pod, REPORT_AFTER, reasons):
                async with asyncio.timeout(seconds), asyncio.TaskGroup() as binds:
                    for use in uses:
                        binds.create_task(bind(use))
        except* TimeoutError:
            refusal = NotBound(next(iter(left), uses[0]), f"was not bound in {seconds:g} s").refusal
        except* NotBound as failures:
            refusal = next(it.refusal for it in failures.exceptions if isinstance(it, NotBound))
        return refusal

    def _unbound(self, placement: Placement) -> list[Use]:
        grant, claims = of_type(VolumeGrant, placement.allotments), self._bindings.claims
        uses = grant.uses if grant else ()
        return [use for use in uses if not (use.key in claims and claims[use.key].bound)]
