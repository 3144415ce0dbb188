"""Kubelet's answers, which nodes in the same state share, and its rejections as refusals."""

from msgspec.structs import replace

from berth.fit.columns import Memo
from berth.fit.cpus.admission import Admitted, Kubelet, Usage
from berth.fit.cpus.rejection import FREE_SOME, Rejection
from berth.model.cpus import (
    Asks,
    Pinning,
    peak,
)
from berth.model.cpusets import union
from berth.model.frozen import FrozenMap
from berth.model.refusal import Refusal
from berth.model.resources import CPU


class Answers(Memo[tuple[Kubelet, Asks, Usage], Admitted | Rejection]):
    """Kubelet's verdicts, by its configuration, the pod's requests and the node's usage."""

    def __init__(self) -> None:
        super().__init__(lambda key: key[0].admit(key[1], key[2]), limit=16_384)

    def is_curable(self, kubelet: Kubelet, need: Asks) -> bool:
        return isinstance(self[kubelet, need, Usage()], Admitted)

    def refusal(self, kubelet: Kubelet, need: Asks, rejection: Rejection) -> Refusal:
        advised = self.advised(kubelet, need, rejection)
        return Refusal(rejection.code, str(advised), self.is_curable(kubelet, need))

    def refusal_of_any(self, kubelet: Kubelet, needs: list[Asks], usage: Usage) -> Refusal | None:
        """If they were admitted in turn, the largest first."""
        for need in sorted(needs, key=lambda asks: (-peak(asks).get(CPU, 0), repr(asks))):
            answer = self[kubelet, need, usage]
            if isinstance(answer, Rejection):
                return self.refusal(kubelet, need, answer)
            usage = usage.plus(Pinning(FrozenMap({"": union(answer.cpus)}), answer.numa))
        return None

    def advised(self, kubelet: Kubelet, need: Asks, rejection: Rejection) -> Rejection:
        """Freeing room is no advice for a pod that the empty node would refuse too."""
        when_empty = self[kubelet, need, Usage()]
        if rejection.fix != FREE_SOME or isinstance(when_empty, Admitted):
            return rejection
        fix = "ask for less" if when_empty.fix == FREE_SOME else when_empty.fix
        return replace(rejection, fix=f"{fix}, as even an empty node would refuse it")
