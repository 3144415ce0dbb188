"""Classes, templates and taint rules, and what they make of a pod's claims."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from berth.fit.claims.allocations import Allocations
from berth.fit.claims.matching import ClaimShape, quoted
from berth.fit.columns import Memo
from berth.fit.pod_index import PodSelectorIndex
from berth.model.claims import (
    MAX_DEVICES,
    MAX_RESERVATIONS,
    Claim,
    ClaimKey,
    ClaimSpec,
    ClaimTemplate,
    PodClaim,
    PodClaims,
    quota_name,
)
from berth.model.devices import DeviceClass, TaintRule
from berth.model.frozen import FrozenMap, of_type
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources

Specs = tuple[tuple[str, ClaimSpec], ...]
"""Unallocated claims, by the pod's names for them."""

ADMIN_LABEL = "resource.kubernetes.io/admin-access"


class Catalog:
    """Resolves a pod's claims against the device classes, templates and taint rules."""

    def __init__(self, allocated: Allocations, pod_index: PodSelectorIndex) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.templates: dict[ClaimKey, ClaimTemplate] = {}
        self.taint_rules: dict[str, TaintRule] = {}
        self.shapes: Memo[Specs, ClaimShape | Refusal] = Memo(self._shape)
        self._allocated = allocated
        self._pod_index = pod_index

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> None:
        shelves: dict[type, dict[Any, Any]] = {
            DeviceClass: self.classes,
            ClaimTemplate: self.templates,
            TaintRule: self.taint_rules,
        }
        if old:
            del shelves[type(old)][old.key]
        if new:
            shelves[type(new)][new.key] = new
        self.shapes.clear()

    def claim(self, pod: Pod, wanted: PodClaim) -> Claim | None:
        """One that a controller has yet to make gets a name that no real claim can have."""
        made = self._allocated.claims.get(key_of(pod, wanted))
        if wanted.template is None or (made and wanted.made_for in (None, pod.uid)):
            return made
        model = made or self.templates.get(ClaimKey(pod.namespace, wanted.template))
        if (spec := model.spec if model else wanted.spec) is None:
            return None
        return Claim(pod.namespace, f"{pod.uid}/{wanted.entry}", "", spec, owner=pod.uid)

    def objection(self, pod: Pod, wanted: PodClaim, claim: Claim | None) -> Refusal | None:
        """Why the pod cannot use this claim on any node."""
        if claim is None and wanted.claim is None:
            message = f'no claim has been made from the template "{wanted.template}"'
            return Refusal("ClaimMissing", message)
        subject = f'the claim "{wanted.claim if claim is None else wanted.entry}"'
        if claim is None:
            return Refusal("ClaimMissing", f"{subject} does not exist")
        if claim.deleting:
            return Refusal("ClaimDeleting", f"{subject} is being deleted")
        if wanted.template and claim.owner not in (None, pod.uid):
            return Refusal("ClaimNotOwned", f"{subject} was made for another pod")
        if len(self._allocated.consumers(claim.key) - {pod.uid}) >= MAX_RESERVATIONS:
            message = f"{subject} is reserved for {MAX_RESERVATIONS} pods, the limit"
            return Refusal("ClaimFull", message)
        labels = self._pod_index.namespaces.get(pod.namespace)
        if labels is not None and labels.get(ADMIN_LABEL) != "true" and _asks_admin(claim):
            message = f"{subject} asks for admin access; its namespace lacks {ADMIN_LABEL}=true"
            return Refusal("AdminAccessDenied", message)
        return None

    def sound_rules(self) -> list[TaintRule]:
        """Each with its class's selectors. One whose class is missing matches nothing."""
        return [
            self._made_sound(rule)
            for _, rule in sorted(self.taint_rules.items())
            if rule.device_class is None or rule.device_class in self.classes
        ]

    def rule_warnings(self) -> list[str]:
        faults = (rule.fault for rule in self.sound_rules() if rule.fault)
        return [f"{fault}; it taints every device that it might match" for fault in faults]

    def _shape(self, specs: Specs) -> ClaimShape | Refusal:
        for entry, spec in specs:
            for code, problem, final in self._problems(spec):
                return Refusal(code, f'the claim "{entry}" {problem}', final=final)
        rules = self.sound_rules()
        used = {option.device_class for _, spec in specs for r in spec.requests for option in r}
        return ClaimShape(
            tuple((f"{entry}." if len(specs) > 1 else "", spec) for entry, spec in specs),
            FrozenMap({name: self.classes[name] for name in used}),
            tuple(rules),
        )

    def _problems(self, spec: ClaimSpec) -> Iterator[tuple[str, str, bool]]:
        """Code, complaint, and whether it is final."""
        if spec.obstacle:
            yield spec.obstacle.code, spec.obstacle.message, spec.obstacle.final
        least = sum(min(option.count or 1 for option in options) for options in spec.requests)
        if least > MAX_DEVICES:
            yield "ClaimTooLarge", f"needs {least:,} devices; the limit is {MAX_DEVICES}", True
        for option in (option for options in spec.requests for option in options):
            for fault in _faults(option.selectors):
                yield "DeviceSelectorInvalid", f"has {fault}", True
            named = f'needs the device class "{option.device_class}", which'
            if option.device_class not in self.classes:
                yield "DeviceClassMissing", f"{named} does not exist", False
            for fault in _faults(self.classes[option.device_class].selectors):
                yield "DeviceSelectorInvalid", f"{named} has {fault}", False

    def _made_sound(self, rule: TaintRule) -> TaintRule:
        """A selector that does not compile might match any device, so it rules out none."""
        inherited = () if rule.device_class is None else self.classes[rule.device_class].selectors
        selectors = inherited + rule.selectors
        fault = next(_faults(selectors), "")
        return replace(
            rule,
            selectors=tuple(each for each in selectors if not any(_faults([each]))),
            fault=fault and f'the DeviceTaintRule "{rule.name}" has {fault}',
        )


def key_of(pod: Pod, wanted: PodClaim) -> ClaimKey:
    return ClaimKey(pod.namespace, wanted.claim or f"{pod.uid}/{wanted.entry}")


def claims_of(pod: Pod) -> Sequence[PodClaim]:
    found = of_type(PodClaims, pod.details)
    return found.claims if found else ()


@lru_cache(maxsize=1024)
def least_devices(*specs: ClaimSpec) -> Resources:
    """By quota name. A request counts only if all its options are of one class."""
    least: Counter[str] = Counter()
    for options in (options for spec in specs for options in spec.requests):
        if len({option.device_class for option in options}) == 1 and not options[0].admin:
            least[quota_name(options[0].device_class)] += min(each.count or 1 for each in options)
    return FrozenMap(least)


def _asks_admin(claim: Claim) -> bool:
    return claim.allocation is None and any(options[0].admin for options in claim.spec.requests)


def _faults(expressions: Sequence[str]) -> Iterator[str]:
    for expression in expressions:
        from berth.fit.claims.selectors import BadSelector, compiled

        try:
            compiled(expression)
        except BadSelector as error:
            yield f"the selector {quoted(expression)}, which does not compile: {error}"
