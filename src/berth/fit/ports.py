"""Host ports."""

from berth.fit.conflicts import ConflictLedger
from berth.model.demand import ANY_ADDRESS, HostPort
from berth.model.pod import Pod


class PortLedger(ConflictLedger[HostPort]):
    """Keeps two pods from one host port."""

    code, noun = "NodePorts", "host port"

    def need(self, pod: Pod) -> tuple[HostPort, ...] | None:
        return pod.demand.ports or None

    def subject(self, use: HostPort) -> tuple[int, str]:
        return use.port, use.protocol

    def clash(self, one: HostPort, other: HostPort) -> bool:
        return one.address == other.address or ANY_ADDRESS in (one.address, other.address)
