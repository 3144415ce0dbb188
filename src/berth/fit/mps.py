"""A workstation's MPS, which serves one user at a time."""

from functools import partial

from berth.fit.conflicts import ConflictLedger
from berth.fit.predicates import Miss
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.shares import MpsClient


class MpsLedger(ConflictLedger[MpsClient]):
    """Keeps the clients of two users apart."""

    def need(self, pod: Pod) -> tuple[MpsClient, ...] | None:
        client = of_type(MpsClient, pod.details)
        return (client,) if client else None

    def subject(self, use: MpsClient) -> None:
        return None

    def clash(self, one: MpsClient, other: MpsClient) -> bool:
        return one.user != other.user

    def refusal(self, wanted: MpsClient) -> Refusal:
        return Refusal("MpsBusy", "MPS serves one user at a time, and now another", curable=True)

    def miss(self, wanted: MpsClient) -> Miss:
        hint = "start MPS with -multiuser-server"
        return Miss("has another user's MPS clients", hint, blame=partial(self._held, wanted))
