"""ComputeDomains and pods come by different watches, so pods with claims are kept to be reread."""

from collections.abc import Callable

from berth.formats.kubernetes import schema
from berth.formats.topology.compute_domains import ComputeDomain, ComputeDomains
from berth.kube.api import Ref
from berth.kube.watch.objects import KindKey


class ComputeDomainPods:
    """Keeps the reader's ComputeDomains up to date, and with them the pods of their channels."""

    def __init__(self, domains: ComputeDomains, read_again: Callable[[schema.Pod], None]) -> None:
        self._domains, self._read_again = domains, read_again
        self._pods: dict[str, schema.Pod] = {}
        """By UID: those that have a claim template."""

    def seen(self, kind: KindKey, stored: ComputeDomain) -> None:
        if self._domains.see(stored):
            for pod in self._claiming(stored.namespace):
                self._read_again(pod)

    def gone(self, kind: KindKey, ref: Ref) -> None:
        pods = self._claiming(ref.namespace)
        self._domains.forget(ref.uid)
        for pod in pods:
            self._read_again(pod)

    def pod_seen(self, stored: schema.Pod) -> None:
        if any(each.resource_claim_template_name for each in stored.spec.resource_claims or ()):
            self._pods[stored.metadata.uid or ""] = stored

    def pod_gone(self, uid: str) -> None:
        self._pods.pop(uid, None)

    def _claiming(self, namespace: str) -> list[schema.Pod]:
        pods = (pod for pod in self._pods.values() if pod.namespace == namespace)
        return list(filter(self._domains.constraints, pods))
