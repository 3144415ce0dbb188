"""Reading the objects on which Berth may have left something. Only lists are asked for."""

from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import TypeVar

from berth.formats import dra
from berth.formats.dra.shapes import ClaimStatus
from berth.formats.kubernetes import schema
from berth.kube.api import LEASES, NODES, PODS, ApiError, Client, Resource
from berth.kube.api.client import decode_reply
from berth.kube.api.pages import pages
from berth.kube.api.resources import discover
from berth.kube.lease import LABELS

T = TypeVar("T")

_WORKLOADS = (
    Resource("apps/v1", "Deployment", "deployments"),
    Resource("apps/v1", "ReplicaSet", "replicasets"),
    Resource("apps/v1", "StatefulSet", "statefulsets"),
    Resource("apps/v1", "DaemonSet", "daemonsets"),
    Resource("v1", "ReplicationController", "replicationcontrollers"),
    Resource("batch/v1", "CronJob", "cronjobs"),
    Resource("batch/v1", "Job", "jobs"),
)
_WEBHOOKS = [
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s")
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
]
_SERVICES = Resource("v1", "Service", "services")
_BERTHS = ",".join(f"{key}={value}" for key, value in LABELS.items())


class _Spec(schema.Fields, frozen=True):
    scheduler_name: str = ""
    template: "Workload | None" = None
    job_template: "Workload | None" = None


class Workload(schema.Object, frozen=True):
    """An object with a pod template, or a template within one."""

    spec: _Spec = _Spec()

    @property
    def scheduler(self) -> str:
        inner = self.spec.job_template or self.spec.template
        return inner.scheduler if inner else self.spec.scheduler_name


class Claim(schema.Object, frozen=True):
    """A ResourceClaim, read for its reservations."""

    status: ClaimStatus = ClaimStatus()


class _LeaseSpec(schema.Fields, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(schema.Object, frozen=True):
    """A Lease, read to see whether a Berth still runs."""

    spec: _LeaseSpec = _LeaseSpec()

    def is_held(self, now: float) -> bool:
        renewed = self.spec.renew_time.timestamp() if self.spec.renew_time else 0
        return bool(self.spec.holder_identity) and now < renewed + self.spec.lease_duration_seconds


class _ClientConfig(schema.Fields, frozen=True):
    service: schema.Metadata | None = None


class _Webhook(schema.Fields, frozen=True):
    client_config: _ClientConfig


class Webhooks(schema.Object, frozen=True):
    """A mutating or validating webhook configuration."""

    webhooks: tuple[_Webhook, ...] = ()


@dataclass(frozen=True)
class Objects:
    """Everything that was listed for one report."""

    nodes: list[schema.Object]
    pods: list[schema.Pod]
    workloads: dict[str, list[Workload]]
    """By kind."""
    claims: list[Claim]
    leases: list[Lease]
    webhooks: dict[str, list[Webhooks]]
    """By kind. It is empty if the Services behind them cannot be listed."""
    services: list[schema.Object]
    forbidden: set[Resource]
    """The kinds that could not be listed."""


async def read_objects(client: Client) -> Objects:
    forbidden: set[Resource] = set()

    async def every(resource: Resource, shape: type[T], labels: str = "") -> list[T]:
        path, query = resource.path(), {"labelSelector": labels}
        try:
            return [
                decode_reply(bytes(item), shape, f"GET {path}")
                async for page in pages(client, path, query, consistent=False)
                for item in page.items or ()
            ]
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or resource in (NODES, PODS):
                raise
            forbidden.add(resource)
            return []

    claim_kind = (await discover(client, dra.GROUP)).get("ResourceClaim")
    return Objects(
        nodes=await every(NODES, schema.Object),
        pods=await every(PODS, schema.Pod),
        workloads={each.kind: await every(each, Workload) for each in _WORKLOADS},
        claims=await every(claim_kind, Claim) if claim_kind else [],
        leases=await every(LEASES, Lease, _BERTHS),
        services=await every(_SERVICES, schema.Object, _BERTHS),
        webhooks={
            each.kind: await every(each, Webhooks, _BERTHS)
            for each in _WEBHOOKS
            if _SERVICES not in forbidden
        },
        forbidden=forbidden,
    )
