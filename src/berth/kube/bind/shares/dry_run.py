"""Finding out, before a gang's first Binding, whether its members with cards can be bound at all.

A node takes such pods one at a time, so their locks cannot all be taken beforehand, as claims are.
Instead each member's writes are sent as dry runs, and it waits until its node's queue has moved.
"""

from collections.abc import Sequence
from http import HTTPStatus

from berth.kube.api import ApiError
from berth.kube.bind.shares.stages import NodeQueue
from berth.kube.bind.stage import Placement, Stage, Write
from berth.model.refusal import Refusal

_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class DryRun(Stage):
    """Refuses a gang's member if the API server would refuse one of its writes."""

    def __init__(self, queue: NodeQueue, stages: Sequence[Write]) -> None:
        self._queue, self._stages = queue, stages

    def concerns(self, placement: Placement) -> bool:
        return placement.pod.membership is not None and self._queue.concerns(placement)

    async def run(self, placement: Placement) -> Refusal | None:
        for stage in self._stages:
            try:
                await stage.dry_run(placement)
            except ApiError as error:
                if error.status in _REFUSED:  # Anything else may pass, and the stage copes with it.
                    what = f"its {stage.name} for {placement.node}"
                    return Refusal("BindFailed", f"a dry run of {what} failed: {error.cause}")
        async with self._queue.turn(placement):
            return None
