"""Kueue's Configuration, on its own or in its ConfigMap: the settings that change admission."""

from collections.abc import Iterable
from typing import Any

import msgspec

from berth.formats.documents import Document
from berth.formats.documents.reader import only_document
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.schema import Fields, Named
from berth.formats.kueue import CONFIG_KEY, CONFIGURATION, shapes
from berth.model import go_text
from berth.model.frozen import FrozenMap
from berth.model.node import NAMESPACE_NAME_LABEL
from berth.model.quantities import QuantityError, read_list
from berth.model.selectors import Requirement, Selector
from berth.queues.kueue.values import Strategy, UsageOrder

_BOTH: tuple[Strategy, ...] = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
_STRATEGIES = _BOTH, _BOTH[:1], _BOTH[1:]
_GATES = {
    **dict.fromkeys(
        (
            *("PartialAdmission", "FlavorFungibility", "FlavorFungibilityPreserveScanProgress"),
            *("PrioritySortingWithinCohort", "FairSharingPreemptWithinNominal", "ReclaimablePods"),
            *("FairSharingPrioritizeNonBorrowing", "TopologyAwareScheduling", "LendingLimit"),
            *("KueueDRAIntegration", "KueueDRAIntegrationExtendedResource", "QuotaCheckStrategy"),
            *("LocalQueueDefaulting", "WorkloadPriorityClassDefaulting", "AdmissionGatedBy"),
        ),
        True,
    ),
    **dict.fromkeys(("PriorityBoost", "PrioritizePreemptorWorkloads"), False),
}
"""The feature gates that change who is admitted, each with the setting that Berth follows."""


class FairSharing(Fields, frozen=True):
    """In v1beta2 its presence turns it on, and in v1beta1 `enable`."""

    enable: bool | None = None
    preemption_strategies: tuple[str, ...] | None = None


class AdmissionFairSharing(Fields, frozen=True):
    """How a LocalQueue's usage decays, and what each resource weighs."""

    usage_half_life_time: str | None = None
    usage_sampling_interval: str | None = None
    resource_weights: dict[str, float] | None = None

    def order(self) -> UsageOrder:
        """Raises ValueError."""
        half_life = go_text.seconds(self.usage_half_life_time or "0s")
        interval = go_text.seconds(self.usage_sampling_interval or "0s") or 300
        if min(half_life, interval, *(self.resource_weights or {}).values()) < 0:
            raise ValueError("a time or a weight is negative")
        penalty = 1 - 0.5 ** (interval / half_life) if half_life else 0
        return UsageOrder(FrozenMap(self.resource_weights or {}), penalty)


class Transformation(Fields, frozen=True):
    """Quota that is charged for a resource, beside it or in its place."""

    input: str | None = None
    strategy: str | None = None
    multiply_by: str | None = None
    outputs: schema.ResourceList | None = None


class DeviceClassMapping(Named, frozen=True):
    """The resource under which the devices of some classes count."""

    device_class_names: tuple[str, ...] | None = None
    sources: tuple[Fields, ...] | None = None


class ResourceRules(Fields, frozen=True):
    """How a pod's requests become quota."""

    quota_check_strategy: str | None = None
    exclude_resource_prefixes: tuple[str, ...] | None = None
    transformations: tuple[Transformation, ...] | None = None
    device_class_mappings: tuple[DeviceClassMapping, ...] | None = None


class Integrations(Fields, frozen=True):
    """The kinds that Kueue manages."""

    frameworks: tuple[str, ...] | None = None


class WaitForPodsReady(Fields, frozen=True):
    """`enable` is v1beta1's."""

    enable: bool | None = None
    block_admission: bool | None = None


class Configuration(Fields, frozen=True):
    """Without an `apiVersion`, it stands for one that is not at hand."""

    api_version: str = ""
    namespace: str | None = None
    manage_jobs_without_queue_name: bool | None = None
    managed_jobs_namespace_selector: schema.LabelSelector | None = None
    integrations: Integrations | None = None
    fair_sharing: FairSharing | None = None
    admission_fair_sharing: AdmissionFairSharing | None = None
    resources: ResourceRules | None = None
    wait_for_pods_ready: WaitForPodsReady | None = None
    feature_gates: dict[str, bool] | None = None

    @property
    def strategies(self) -> tuple[Strategy, ...]:
        """Empty without fair sharing."""
        fair = self.fair_sharing
        if fair is None or (self._is_v1beta1 and not fair.enable):
            return ()
        return next((each for each in _STRATEGIES if each == fair.preemption_strategies), _BOTH)

    @property
    def managed_namespaces(self) -> Selector:
        if self.managed_jobs_namespace_selector is not None:
            return placement.label_selector(self.managed_jobs_namespace_selector)
        own = "kube-system", self.namespace or "kueue-system"
        return Selector((Requirement(NAMESPACE_NAME_LABEL, "NotIn", own),))

    def integrates(self, framework: str) -> bool:
        if not self.api_version:
            return True
        listed = (self.integrations and self.integrations.frameworks) or ("batch/job",)
        return framework in listed or (framework == "pod" and any(map(_rests_on_pods, listed)))

    @property
    def _is_v1beta1(self) -> bool:
        return self.api_version.endswith("/v1beta1")

    def warnings(self) -> list[str]:
        found = [
            f"Berth plans as if the feature gate {name} were {str(_GATES[name]).lower()}"
            for name, is_on in (self.feature_gates or {}).items()
            if _GATES.get(name, is_on) != is_on
        ]
        waits = self.wait_for_pods_ready or WaitForPodsReady()
        blocks_by_default = self._is_v1beta1 and waits.block_admission is None
        if (waits.block_admission or blocks_by_default) and (waits.enable or not self._is_v1beta1):
            found.append(
                "with blockAdmission, Kueue admits nothing while an admitted workload is not "
                "ready; Berth plans as if all became ready"
            )
        return found


def _rests_on_pods(framework: str) -> bool:
    return framework in ("deployment", "statefulset") or framework.endswith("/leaderworkerset")


def read(document: Document) -> Configuration | None:
    """None for a ConfigMap that has none. Raises `InputError` for one that Kueue would refuse."""
    if document.kind == CONFIGURATION[1]:
        return _checked(document)
    text = (document.decode(schema.ConfigMap).data or {}).get(CONFIG_KEY)
    if not text:
        return None
    try:
        return from_text(text)
    except InputError as error:
        where = f"{CONFIG_KEY}, line {error.line}" if error.line else CONFIG_KEY
        raise document.error(("data", CONFIG_KEY), f"{where}: {error.cause}") from None


def inferred(objects: Iterable[schema.Object]) -> Configuration:
    """In place of one that is not at hand: what the ClusterQueues' statuses give away."""
    statuses = (each.status for each in objects if isinstance(each, shapes.ClusterQueue))
    is_fair = any(each and each.fair_sharing is not None for each in statuses)
    return Configuration(fair_sharing=FairSharing() if is_fair else None)


def from_text(text: str) -> Configuration | None:
    """The value of `CONFIG_KEY`, which other controllers' ConfigMaps have too."""
    inner = only_document(Text(CONFIG_KEY, bytearray(text.encode(errors="replace"))))
    version = inner and inner.decode(dict[str, Any]).get("apiVersion")
    is_kueues = isinstance(version, str) and version.startswith(CONFIGURATION[0] + "/")
    return _checked(inner) if inner and is_kueues else None


def abridged(config: Configuration) -> str:
    """As JSON, with only what `Configuration` has."""
    return msgspec.json.encode({"kind": CONFIGURATION[1], **msgspec.to_builtins(config)}).decode()


def _checked(document: Document) -> Configuration:
    config = document.decode(Configuration)
    listed = config.fair_sharing and config.fair_sharing.preemption_strategies
    if listed and listed not in _STRATEGIES:
        cause = f"preemptionStrategies are {_BOTH[0]}, {_BOTH[1]}, or both in that order"
        raise document.error(("fairSharing", "preemptionStrategies"), cause)
    try:
        (config.admission_fair_sharing or AdmissionFairSharing()).order()
    except ValueError as error:
        raise document.error(("admissionFairSharing",), f"admissionFairSharing: {error}") from None
    rules = config.resources or ResourceRules()
    if rules.quota_check_strategy not in (None, "BlockUndeclared", "IgnoreUndeclared"):
        cause = "quotaCheckStrategy is BlockUndeclared or IgnoreUndeclared"
        raise document.error(("resources", "quotaCheckStrategy"), cause)
    for at, each in enumerate(rules.transformations or ()):
        path = "resources", "transformations", at
        if each.strategy not in (None, "Retain", "Replace"):
            raise document.error((*path, "strategy"), "strategy is Retain or Replace")
        try:
            read_list(each.outputs)
        except QuantityError as error:
            raise document.error((*path, "outputs"), str(error)) from None
    try:
        placement.label_selector(config.managed_jobs_namespace_selector)
    except placement.Unknown as phrase:
        raise document.error(("managedJobsNamespaceSelector",), f"{phrase} is unknown") from None
    return config
