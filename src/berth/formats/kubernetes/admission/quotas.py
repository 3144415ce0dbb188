"""ResourceQuotas, as the API server enforces them: it creates no pod that would exceed one."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission import quota_usage
from berth.formats.kubernetes.admission.quota_usage import ONE, PodUsage, ScopeTerm, selector
from berth.model.claims import Claim, ClaimTemplate, PodClaims
from berth.model.frozen import of_type
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.quantities import Millis, read_list
from berth.model.refusal import Refusal
from berth.model.resources import CPU, MEMORY, format_amount
from berth.model.selectors import Selector
from berth.model.volumes import PodVolumes, StorageClass, VolumeClaim

EXCEEDED = "ResourceQuotaExceeded"


class ScopeSelector(schema.Fields, frozen=True):
    """The expressions that a pod must match to count in a quota."""

    match_expressions: tuple[ScopeTerm, ...] | None = None


class QuotaSpec(schema.Fields, frozen=True):
    """A quota's limits, and the pods that they apply to."""

    hard: schema.ResourceList | None = None
    scopes: tuple[str, ...] | None = None
    scope_selector: ScopeSelector | None = None

    @property
    def selector(self) -> Selector:
        selected = self.scope_selector.match_expressions if self.scope_selector else None
        return selector((*map(ScopeTerm, self.scopes or ()), *(selected or ())))


class QuotaStatus(schema.Fields, frozen=True):
    """The usage that the quota controller has counted."""

    used: schema.ResourceList | None = None


class ResourceQuota(schema.Object, frozen=True):
    """A namespace's limits on requests and on counts of objects."""

    spec: QuotaSpec | None = None
    status: QuotaStatus | None = None


@dataclass
class _Account:
    name: str
    scopes: Selector
    hard: Millis
    reported: Millis
    used: Counter[str]

    def covers(self, pod: PodUsage | None) -> bool:
        """Only pods can match a scope."""
        return self.scopes.matches(pod.scopes) if pod else not self.scopes.requirements


class Quotas:
    """Counts new pods and objects against the input's ResourceQuotas."""

    def __init__(self) -> None:
        self._accounts: defaultdict[str, list[_Account]] = defaultdict(list)
        self._claims: set[tuple[str, str]] = set()
        self._templates: dict[tuple[str, str | None], ClaimTemplate] = {}
        self._refused: dict[tuple[str, str], Refusal] = {}
        self._usage: dict[str, PodUsage] = {}
        self._default_class: str | None = None

    def __bool__(self) -> bool:
        return bool(self._accounts)

    def add(self, quota: ResourceQuota) -> None:
        spec, used = quota.spec or QuotaSpec(), quota.status.used if quota.status else None
        name, amounts = quota.metadata.name or "", (read_list(spec.hard), read_list(used))
        account = _Account(name, spec.selector, *amounts, Counter())
        self._accounts[quota.metadata.namespace or ""].append(account)

    def marked(self, pod: Pod, spec: schema.PodSpec, exists: bool) -> Pod:
        """With what it counts toward a quota, if its namespace has one."""
        if pod.namespace not in self._accounts:
            return pod
        return replace(pod, details=(*pod.details, quota_usage.of_pod(spec, exists)))

    def count(
        self,
        pods: Iterable[Pod],
        leaving: Sequence[Pod],
        cluster_objects: Iterable[ClusterObject],
        objects: Iterable[tuple[str, str]],
        new_claims: Collection[tuple[str, ...]],
    ) -> None:
        """What exists already. `objects` are namespaces, each with the key that counts one object.

        A quota's status also knows what the input lacks, so the larger figure counts. Then the
        `new_claims` among the objects are created.
        """
        for namespace, key in objects:
            self._charge(namespace, None, {key: ONE})
        noted = ((cluster_object, self._note(cluster_object)) for cluster_object in cluster_objects)
        claims = [(it.key, amounts) for it, amounts in noted if isinstance(it, VolumeClaim | Claim)]
        for claim, amounts in claims:
            if claim not in new_claims:
                self._charge(claim[0], None, amounts)
        for pod in (*pods, *leaving):
            if (usage := of_type(PodUsage, pod.details)) and usage.exists:
                self._charge(pod.namespace, usage, usage.amounts)
        for account in (each for accounts in self._accounts.values() for each in accounts):
            account.used |= Counter(account.reported)
        for pod in leaving:
            if usage := of_type(PodUsage, pod.details):
                self._charge(pod.namespace, usage, {k: -v for k, v in usage.amounts.items()})
        for claim, amounts in claims:
            if claim in new_claims and (refusal := self._create(claim[0], [(None, amounts)])):
                message = f'its claim "{claim[1]}" {refusal.message}'
                self._refused[claim] = replace(refusal, message=message)

    def create_object(self, namespace: str, key: str) -> Refusal | None:
        return self._create(namespace, [(None, {key: ONE})])

    def create_pod(self, pod: Pod, refusal: Refusal | None = None) -> Pod:
        """Unmarked, and with the `refusal` of its workload or its own if it is new."""
        usage, pod = of_type(PodUsage, pod.details), unmarked(pod)
        if usage:
            self._usage[pod.uid] = usage
        if usage is None or usage.exists or _is_never_made(pod):
            return pod
        parts = [(usage, usage.amounts), (None, sum(self._made_claims(pod), Counter[str]()))]
        refusal = refusal or self._create(pod.namespace, parts)
        refusal = refusal or next(filter(None, self._refused_claims(pod)), None)
        return replace(pod, obstacles=(*pod.obstacles, refusal)) if refusal else pod

    def copies(self, pods: Iterable[Pod]) -> float:
        """How many more times all these pods, of one namespace, could be created."""
        asked: defaultdict[tuple[int, str], int] = defaultdict(int)
        accounts: list[_Account] = []
        for pod in (each for each in pods if each.uid in self._usage):
            accounts, usage = self._accounts[pod.namespace], self._usage[pod.uid]
            for at, account in enumerate(accounts):
                for key in account.hard if account.covers(usage) else ():
                    asked[at, key] += usage.amounts.get(key, 0)
        left = (
            (accounts[at].hard[key] - accounts[at].used[key], n) for (at, key), n in asked.items()
        )
        return min((max(free, 0) // amount for free, amount in left if amount), default=math.inf)

    def _note(self, found: ClusterObject) -> Millis:
        """What it counts, if it is a claim."""
        match found:
            case VolumeClaim():
                self._claims.add(found.key)
                return quota_usage.of_volume_claim(found.ask.size, found.ask.storage_class)
            case Claim():
                return quota_usage.of_device_claim(found.spec)
            case ClaimTemplate():
                self._templates[found.key] = found
            case StorageClass(default=True):
                self._default_class = found.name
        return {}

    def _refused_claims(self, pod: Pod) -> Iterator[Refusal | None]:
        volumes, claims = of_type(PodVolumes, pod.details), of_type(PodClaims, pod.details)
        for volume in volumes.volumes if volumes else ():
            yield self._refused.get((pod.namespace, volume.claim_name(pod.name)))
        for claim in claims.claims if claims else ():
            yield self._refused.get((pod.namespace, claim.claim or ""))

    def _made_claims(self, pod: Pod) -> Iterator[Counter[str]]:
        volumes, claims = of_type(PodVolumes, pod.details), of_type(PodClaims, pod.details)
        for volume in volumes.volumes if volumes else ():
            ask = volume.template
            if ask and (pod.namespace, volume.claim_name(pod.name)) not in self._claims:
                named = self._default_class if ask.storage_class is None else ask.storage_class
                yield Counter(quota_usage.of_volume_claim(ask.size, named))
        for claim in claims.claims if claims else ():
            if not claim.claim and (made := self._templates.get((pod.namespace, claim.template))):
                yield Counter(quota_usage.of_device_claim(made.spec))

    def _create(
        self, namespace: str, parts: Sequence[tuple[PodUsage | None, Mapping[str, int]]]
    ) -> Refusal | None:
        """All the parts are charged, or none."""
        for account in self._accounts.get(namespace, ()):
            for pod, amounts in parts:
                if account.covers(pod) and (refusal := _refusal(account, pod, amounts)):
                    return refusal
        for pod, amounts in parts:
            self._charge(namespace, pod, amounts)
        return None

    def _charge(self, namespace: str, pod: PodUsage | None, amounts: Mapping[str, int]) -> None:
        for account in self._accounts.get(namespace, ()):
            if account.covers(pod):
                account.used.update(amounts)


def count_key(group: str, kind: str) -> str:
    return f"count/{kind.lower()}s.{group}".rstrip(".")


def unmarked(pod: Pod) -> Pod:
    if not of_type(PodUsage, pod.details):
        return pod
    return replace(pod, details=tuple(it for it in pod.details if not isinstance(it, PodUsage)))


def _is_never_made(pod: Pod) -> bool:
    """A gated pod is created, but none that has another obstacle."""
    return any(each.code != "SchedulingGated" for each in pod.obstacles)


def _refusal(account: _Account, pod: PodUsage | None, amounts: Mapping[str, int]) -> Refusal | None:
    title = f'the ResourceQuota "{account.name}"'
    if pod and (unstated := [key for key in pod.unstated if key in account.hard]):
        message = f"{title} needs every container to state {' and '.join(unstated)}"
        return Refusal(EXCEEDED, message, final=True)
    for key, most in account.hard.items():
        if (asked := amounts.get(key)) and account.used[key] + asked > most:
            figures = (_shown(key, each) for each in (asked, most, account.used[key]))
            message = "needs {} of {key}, and {title} allows {}, of which {} is used"
            return Refusal(EXCEEDED, message.format(*figures, key=key, title=title))
    return None


def _shown(key: str, millis: int) -> str:
    name = key.rpartition(".")[2]
    name = MEMORY if name == "storage" else name
    return format_amount(name, millis if name == CPU else millis // ONE)
