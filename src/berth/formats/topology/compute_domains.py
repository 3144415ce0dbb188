"""NVIDIA's ComputeDomain: the pods that claim its channel talk over multi-node NVLink."""

from collections.abc import Iterable

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import InvalidObject
from berth.model.claims import ClaimSpec, ClaimTemplate, Option
from berth.model.objects import ClusterObject
from berth.model.topology import CLIQUE, Constraints, TopologyConstraint

KIND = "resource.nvidia.com", "ComputeDomain"
_CHANNEL = ClaimSpec(((Option("channel", "compute-domain-default-channel.nvidia.com"),),))


class Channel(schema.Fields, frozen=True):
    """The template that the driver's controller makes."""

    resource_claim_template: schema.Named | None = None


class ComputeDomainSpec(schema.Fields, frozen=True):
    """`numNodes` is not read: it only delays the start of containers."""

    channel: Channel | None = None


class ComputeDomain(schema.Object, frozen=True):
    """The pods that may reach each other's GPU memory."""

    spec: ComputeDomainSpec | None = None

    @property
    def template(self) -> str:
        named = self.spec and self.spec.channel and self.spec.channel.resource_claim_template
        return (named and named.name) or ""


def checked(written: ComputeDomain) -> Iterable[ClusterObject]:
    """The engine is told nothing of it: it changes how pods are read."""
    if not written.template:
        raise InvalidObject(("spec",), "it has no channel.resourceClaimTemplate.name")
    return ()


class ComputeDomains:
    """Those of a cluster, by their claim templates."""

    def __init__(self) -> None:
        self._of_uid: dict[str, tuple[str, str]] = {}
        self._templates: set[tuple[str, str]] = set()

    def __bool__(self) -> bool:
        return bool(self._templates)

    def see(self, written: ComputeDomain) -> bool:
        """Whether that is news."""
        uid, key = written.metadata.uid or "", (written.namespace, written.template)
        if not written.template or self._of_uid.get(uid) == key:
            return False
        self._of_uid[uid] = key
        self._templates = set(self._of_uid.values())
        return True

    def forget(self, uid: str) -> None:
        self._of_uid.pop(uid, None)
        self._templates = set(self._of_uid.values())

    def templates(self) -> list[ClaimTemplate]:
        return [ClaimTemplate(*each, _CHANNEL) for each in sorted(self._templates)]

    def constraints(self, pod: schema.Pod) -> Constraints:
        if not (self._templates and pod.spec.resource_claims):
            return ()
        # A placeholder's name for a template has a prefix.
        names = (each.resource_claim_template_name or "" for each in pod.spec.resource_claims)
        return tuple(
            TopologyConstraint(CLIQUE, True, name, across_gangs=True)
            for name in (each.rpartition("/")[2] for each in names)
            if (pod.namespace, name) in self._templates
        )
