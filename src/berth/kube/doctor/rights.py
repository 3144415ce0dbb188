"""What a scheduler with given flags must be allowed, and asking the API server whether it is."""

import asyncio
from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

from berth.formats import kueue, usage
from berth.formats.dialects import elastic_quota, kai, volcano
from berth.formats.dialects.naming import KAI_SCHEDULER, KOORDINATOR_SCHEDULER, VOLCANO_SCHEDULER
from berth.formats.dra import GROUP
from berth.formats.gangs.conventions import MAY_LACK_STATUS, POD_GROUP_APIS
from berth.formats.kubernetes import schema
from berth.formats.objects.kinds import OBJECT_KINDS
from berth.formats.objects.nodes import to_node
from berth.kube.api import Client
from berth.kube.api.client import decode_reply
from berth.kube.api.resources import discover
from berth.kube.doctor.report import MissingRight
from berth.kube.doctor.survey import Program, Survey
from berth.kube.doctor.systems import shared_nodes
from berth.kube.selectors import parse_selector
from berth.queues.kueue.values import CAPACITY_CONTROLLER

_REVIEWS = "/apis/authorization.k8s.io/v1/"
_AT_ONCE = 8

_Served = dict[tuple[str, str], str]
"""By group and kind, the plural of each that a scheduler would follow there."""


class Scheduler(NamedTuple):
    """A Berth that is deployed, or with no `program` the one that the caller would start."""

    program: Program | None = None

    def __str__(self) -> str:
        return str(self.program) if self.program else "berth scheduler"

    def values(self, flag: str) -> list[str]:
        return (
            [value for name, value in self.program.flags() if name == flag] if self.program else []
        )

    def value(self, flag: str, default: str) -> str:
        return [default, *self.values(flag)][-1]

    @property
    def names(self) -> list[str]:
        """None for a shadow, which binds nothing."""
        return [] if self.values("shadow") else self.values("scheduler-name") or ["berth"]

    @property
    def lease(self) -> tuple[str, str]:
        return self.value("lease-namespace", "kube-system"), self.value("lease-name", "berth")

    @property
    def namespaces(self) -> set[str]:
        """Empty for all."""
        return {each.strip() for each in self.value("namespaces", "").split(",")} - {""}

    def nodes(self, cluster: Survey) -> set[str]:
        try:
            selector = parse_selector(self.value("node-selector", ""))
        except ValueError:
            return set()  # It would not start.
        return {each.name for each in cluster.nodes if selector.matches(to_node(each).labels)}


def schedulers(cluster: Survey) -> list[Scheduler]:
    def is_berth(each: Program) -> bool:
        labels = each.metadata.labels or {}
        return labels.get("app.kubernetes.io/name") == "berth" and "scheduler" in each.words

    return [Scheduler(each) for each in cluster.programs if is_berth(each)]


class _Rights(NamedTuple):
    verbs: str
    group: str
    resources: str
    purpose: str
    namespace: str = ""
    name: str = ""


class _Verdict(schema.Fields, frozen=True):
    allowed: bool = False


class _Review(schema.Fields, frozen=True):
    status: _Verdict = _Verdict()


def _to_read(berth: Scheduler, served: _Served) -> Iterator[_Rights]:
    yield _Rights("list watch", "", "nodes namespaces pods", "to see the cluster")
    yield _Rights("list watch", "scheduling.k8s.io", "priorityclasses", "to see priorities")
    yield _Rights("list watch", "batch", "jobs", "to see Jobs' deadlines")
    for (group, kind), plural in served.items():
        yield _Rights("list watch", group, plural, f"to follow each {kind}")
    home = berth.value("config-namespace", berth.program.namespace if berth.program else "yunikorn")
    for name in ("yunikorn-configs", "yunikorn-defaults"):
        yield _Rights("list watch", "", "configmaps", "to read the queue file", home, name)
    for named in berth.values("hami-config")[-1:]:
        yield _Rights("get", "", "configmaps", "to read HAMi's settings", *named.split("/")[:2])
    if (volcano.GROUP, "Queue") in served:
        where = berth.value("volcano-config", volcano.CONFIG_MAP).split("/")[:2]
        yield _Rights("list watch", "", "configmaps", "to read Volcano's settings", *where)


def _to_write(berth: Scheduler, served: _Served, cluster: Survey) -> Iterator[_Rights]:
    yield _Rights("get patch", "", "pods", "to bind pods")
    yield _Rights("create", "", "pods/binding", "to bind pods")
    yield _Rights("patch", "", "pods/status", "to say why a pod waits")
    yield _Rights("create", "events.k8s.io", "events", "to write events")
    yield _Rights("get create update", "coordination.k8s.io", "leases", "to lead", *berth.lease)
    home, name = berth.lease
    for each in usage.names(f"{name}-usage"):
        yield _Rights("get create patch", "", "configmaps", "to store usage", home, each)
    yield _Rights("patch", "", "persistentvolumeclaims persistentvolumes", "to bind volumes")
    if "on" in (berth.value("preemption", "on"), berth.value("compaction", "report")):
        yield _Rights("create", "", "pods/eviction", "to preempt or move pods")
    if berth.values("autoscaler"):
        yield _Rights("create delete", "", "pods", "to make stand-ins")
    if berth.nodes(cluster).intersection(shared_nodes(cluster)):
        yield _Rights("get patch", "", "nodes", "to lock a node for its device plugin")
    if (GROUP, "ResourceClaim") in served:
        purpose = "to allocate devices"
        yield _Rights("get", GROUP, "deviceclasses", purpose)
        yield _Rights("get create patch update delete", GROUP, "resourceclaims", purpose)
        yield _Rights("patch", GROUP, "resourceclaims/status", purpose)
        if cluster.version.version.minor >= 36:
            yield _Rights("patch", GROUP, "resourceclaims/binding", purpose)
    for group in POD_GROUP_APIS.values():
        if (group, "PodGroup") in served:
            both = "podgroups/status" + " podgroups" * (group in MAY_LACK_STATUS)
            yield _Rights("patch", group, both, "to admit and report on gangs")
    yield from _in_place_of_others(berth, served)
    if any(it.spec and it.spec.controller_name == CAPACITY_CONTROLLER for it in cluster.checks):
        yield from _for_kueue(served)


def _in_place_of_others(berth: Scheduler, served: _Served) -> Iterator[_Rights]:
    purpose, koordinator = "to report on queues", elastic_quota.KOORDINATOR_GROUP
    is_volcano = VOLCANO_SCHEDULER in berth.names and not berth.values("beside-volcano")
    if is_volcano and (volcano.GROUP, "Queue") in served:
        yield _Rights("patch", volcano.GROUP, "queues/status", purpose)
    if KOORDINATOR_SCHEDULER in berth.names and (koordinator, "ElasticQuota") in served:
        yield _Rights("patch", koordinator, "elasticquotas", purpose)
    if KAI_SCHEDULER in berth.names:
        yield _Rights("get list create delete", kai.GROUP, "bindrequests", "to bind GPU fractions")


def _for_kueue(served: _Served) -> Iterator[_Rights]:
    purpose = "to answer Kueue's admission check"
    yield _Rights("list watch", kueue.GROUP, "admissionchecks resourceflavors workloads", purpose)
    yield _Rights("patch", kueue.GROUP, "admissionchecks/status workloads/status", purpose)
    yield _Rights("list watch", "", "limitranges", purpose)
    yield _Rights("list watch", "node.k8s.io", "runtimeclasses", purpose)
    if (GROUP, "ResourceClaim") in served:
        yield _Rights("list watch", GROUP, "resourceclaimtemplates", purpose)


def needed(berth: Scheduler, served: _Served, cluster: Survey) -> list[tuple[str, str, _Rights]]:
    """Each verb and resource, with its row."""
    rows = [*_to_read(berth, served), *(_to_write(berth, served, cluster) if berth.names else ())]
    return [
        (verb, it, row)
        for row in rows
        for it in row.resources.split()
        for verb in row.verbs.split()
    ]


async def _served(client: Client, cluster: Survey) -> _Served:
    kinds = [key for key, kind in OBJECT_KINDS.items() if kind.live and key[0] in cluster.groups]
    groups = {group: await discover(client, group) for group in {group for group, _ in kinds}}
    return {
        (group, kind): groups[group][kind].plural for group, kind in kinds if kind in groups[group]
    }


async def missing(client: Client, cluster: Survey, berth: Scheduler) -> list[MissingRight]:
    """For a deployed one, the caller must be allowed to create SubjectAccessReviews."""
    served, slots = await _served(client, cluster), asyncio.Semaphore(_AT_ONCE)
    path, subject = f"{_REVIEWS}selfsubjectaccessreviews", dict[str, object]()
    if program := berth.program:
        accounts = "system:serviceaccounts"
        groups = [accounts, f"{accounts}:{program.namespace}", "system:authenticated"]
        path, subject = (
            f"{_REVIEWS}subjectaccessreviews",
            {"user": program.account, "groups": groups},
        )

    async def lacks(verb: str, written: str, row: _Rights) -> MissingRight | None:
        resource, _, subresource = written.partition("/")
        where = {"namespace": row.namespace, "name": row.name}
        asked = {"verb": verb, "group": row.group, "resource": resource, "subresource": subresource}
        async with slots:
            body = {"spec": {**subject, "resourceAttributes": asked | where}}
            reply = await client.write("POST", path, body)
        if decode_reply(reply, _Review, f"POST {path}").status.allowed:
            return None
        who = program.account if program else "you"
        return MissingRight(
            who, verb, row.group, written, row.namespace or None, row.name or None, row.purpose
        )

    asked = needed(berth, served, cluster)
    return list(filter(None, await asyncio.gather(*starmap(lacks, asked))))
