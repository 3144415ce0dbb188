"""Where the webhook acts and, from that, where a user stamp can be believed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from berth.formats.kubernetes import schema
from berth.formats.yunikorn.config_maps import ConfigMap
from berth.formats.yunikorn.settings import AdmissionSettings
from berth.formats.yunikorn.submissions import YUNIKORN
from berth.model import go_text
from berth.model.patterns import Pattern
from berth.model.queues import User
from berth.model.vendors import VENDORS, Vendor

_ROUTE = YUNIKORN + "namespace.enableYuniKorn"
_LABEL = YUNIKORN + "namespace.generateAppId"


@dataclass(frozen=True)
class Reach:
    """What the command line fixes."""

    schedulers: tuple[str, ...] = ("berth",)
    """Pods are routed to the first."""
    skipped: frozenset[str] = frozenset({"kube-system"})
    """Must hold every namespace that the webhook's configuration leaves out."""
    fence: frozenset[str] = frozenset()
    """If any, the only namespaces whose pods Berth would place."""
    cards: bool = False
    """It stands in for HAMi's webhook, and so takes every pod that asks for a card."""
    authenticated: bool = False
    """Callers prove that they are the API server. If not, no answer may depend on a quota."""

    def trusts(self, pod: schema.Pod) -> bool:
        """Whether the pod's stamp had to pass the check.

        Nobody checks a DaemonSet's template. Its pods are told by their pin to one node, which
        cannot be edited away as an owner can.
        """
        return pod.metadata.namespace not in self.skipped and not is_tied_to_node(pod)


@dataclass(frozen=True)
class Policy:
    """All that a review depends on, for one namespace at one moment."""

    namespace: str
    reach: Reach = field(default_factory=Reach)
    settings: AdmissionSettings = field(default_factory=AdmissionSettings)
    annotations: Mapping[str, str] = field(default_factory=dict)
    """The namespace's."""
    config_maps: Mapping[str, ConfigMap] | None = None
    """YuniKorn's, by name, if this is the namespace that they are read from."""
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    vendors: Sequence[Vendor] = VENDORS
    quota_left: Mapping[str, int] = field(default_factory=dict)
    """Of the namespace's ResourceQuotas on cards."""

    @property
    def is_inside_fence(self) -> bool:
        return not self.reach.fence or self.namespace in self.reach.fence

    @property
    def routes(self) -> bool:
        """Unlike YuniKorn, no `processNamespaces` means none: a namespace must opt in."""
        if not self.is_inside_fence:
            return False
        listed = _matches(self.settings.process_namespaces, self.namespace)
        bypassed = _matches(self.settings.bypass_namespaces, self.namespace)
        return self._switch(_ROUTE, listed and not bypassed)

    @property
    def labels(self) -> bool:
        wanted, unwanted = self.settings.label_namespaces, self.settings.no_label_namespaces
        listed = not wanted or _matches(wanted, self.namespace)
        return self._switch(_LABEL, listed and not _matches(unwanted, self.namespace))

    def is_controller(self, user: User) -> bool:
        return _matches(self.settings.system_users, user.name)

    def speaks_for_others(self, user: User) -> bool:
        return (
            (self.settings.trust_controllers and self.is_controller(user))
            or _matches(self.settings.external_users, user.name)
            or any(_matches(self.settings.external_groups, group) for group in user.groups)
        )

    def _switch(self, annotation: str, otherwise: bool) -> bool:
        try:
            return go_text.boolean(self.annotations.get(annotation, ""))
        except ValueError:
            return otherwise


def is_tied_to_node(pod: schema.Pod) -> bool:
    """By a field selector in every term, as a DaemonSet's controller does it."""
    affinity = pod.spec.affinity and pod.spec.affinity.node_affinity
    terms = affinity and affinity.required and affinity.required.node_selector_terms
    pins = [any(each.operator == "In" for each in term.match_fields or ()) for term in terms or ()]
    return bool(pins) and all(pins)


def _matches(patterns: Iterable[Pattern], name: str) -> bool:
    return any(pattern.matches(name) for pattern in patterns)
