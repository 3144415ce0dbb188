"""What the pipeline knows of a stage, and a stage of the pod."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Protocol

from berth.kube.api import ApiError
from berth.model.objects import Allotment
from berth.model.pod import Pod
from berth.model.refusal import Refusal


@dataclass(slots=True, eq=False)
class Placement:
    """One `Placed` decision on its way through the stages."""

    pod: Pod
    node: str
    allotments: tuple[Allotment, ...] = ()
    version: str = ""
    """The version of the pod that the writes are conditional on, from the first write on."""
    annotations: Mapping[str, str | None] | None = None
    """Those that may have been written to the pod."""
    done: bool = False
    """Every stage has succeeded."""
    held: AsyncExitStack = field(default_factory=AsyncExitStack)
    """What a stage holds on to until the placement ends, in whatever way."""


class Stage(Protocol):
    """One step between a decision and its Binding."""

    def concerns(self, placement: Placement) -> bool: ...

    async def run(self, placement: Placement) -> Refusal | None:
        """It is cancelled if the placement is withdrawn. A refusal frees the pod's room, and that
        of its whole gang unless a member has been bound."""

    async def unreserve(self, placement: Placement) -> None:
        """Undo `run`, as the placement came to nothing. `run` may not have ended, or even begun."""
        return  # Most stages have nothing to undo.


class Write(Stage, Protocol):
    """A stage of the bind phase: kube-scheduler's PreBind or Bind. It is never withdrawn.

    Its `run` holds one of the pipeline's few slots, so it must not wait for long.
    """

    name: str

    async def recover(self, placement: Placement, error: ApiError) -> Refusal | None:
        """After `run` has raised, and for as long as it takes.

        A refusal means that the write has not happened and never will.
        """

    async def dry_run(self, placement: Placement) -> None:
        """Ask the API server whether it would accept the write."""
