"""What a scheduler with given flags must be allowed, and asking the API server whether it is."""

import asyncio
from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

from berth.formats.dra import GROUP
from berth.formats.gangs.conventions import POD_GROUP_APIS
from berth.formats.kubernetes import schema
from berth.formats.objects.kinds import OBJECT_KINDS
from berth.kube.api import Client
from berth.kube.api.client import decode_reply
from berth.kube.api.resources import discover
from berth.kube.doctor.report import MissingRight
from berth.kube.doctor.survey import Program, Survey
from berth.kube.doctor.systems import shared_nodes

_REVIEWS = "/apis/authorization.k8s.io/v1/"
_AT_ONCE = 8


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


def _to_read(berth: Scheduler, served: dict[tuple[str, str], str]) -> Iterator[_Rights]:
    yield _Rights("list watch", "", "nodes namespaces pods", "to see the cluster")
    yield _Rights("list watch", "scheduling.k8s.io", "priorityclasses", "to see priorities")
    yield _Rights("list watch", "batch", "jobs", "to see Jobs' deadlines")
    for (group, kind), plural in served.items():
        yield _Rights("list watch", group, plural, f"to follow each {kind}")
    home = berth.value("config-namespace", berth.program.namespace if berth.program else "yunikorn")
    for name in ("yunikorn-configs", "yunikorn-defaults"):
        yield _Rights("list watch", "", "configmaps", "to read the queue file", home, name)


def _to_write(
    berth: Scheduler, served: dict[tuple[str, str], str], cluster: Survey
) -> Iterator[_Rights]:
    yield _Rights("get patch", "", "pods", "to bind pods")
    yield _Rights("create", "", "pods/binding", "to bind pods")
    yield _Rights("patch", "", "pods/status", "to say why a pod waits")
    yield _Rights("create", "events.k8s.io", "events", "to write events")
    yield _Rights("get create update", "coordination.k8s.io", "leases", "to lead", *berth.lease)
    home, name = berth.lease
    yield _Rights("get create patch", "", "configmaps", "to store usage", home, f"{name}-usage")
    yield _Rights("patch", "", "persistentvolumeclaims persistentvolumes", "to bind volumes")
    if "on" in (berth.value("preemption", "on"), berth.value("compaction", "report")):
        yield _Rights("create", "", "pods/eviction", "to preempt or move pods")
    if berth.values("autoscaler"):
        yield _Rights("create delete", "", "pods", "to make stand-ins")
    if shared_nodes(cluster):
        yield _Rights("get patch", "", "nodes", "to lock a node for its device plugin")
    if (GROUP, "ResourceClaim") in served:
        purpose = "to allocate devices"
        yield _Rights("get", GROUP, "deviceclasses", purpose)
        yield _Rights("get create patch delete", GROUP, "resourceclaims", purpose)
        yield _Rights("patch", GROUP, "resourceclaims/status", purpose)
        if cluster.version.version.minor >= 36:
            yield _Rights("patch", GROUP, "resourceclaims/binding", purpose)
    for group in POD_GROUP_APIS.values():
        if (group, "PodGroup") in served:
            yield _Rights("patch", group, "podgroups/status", "to admit and report on gangs")


async def _served(client: Client, cluster: Survey) -> dict[tuple[str, str], str]:
    """The plural of each kind that a scheduler would follow there."""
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

    rows = [*_to_read(berth, served), *(_to_write(berth, served, cluster) if berth.names else ())]
    asked = (
        (verb, it, row)
        for row in rows
        for it in row.resources.split()
        for verb in row.verbs.split()
    )
    return list(filter(None, await asyncio.gather(*starmap(lacks, asked))))
