"""What a cluster runs, as far as the caller may look."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import pairwise
from typing import TypeVar

from berth.formats import kueue
from berth.formats.dra import GROUP, shapes
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.placement import label_selector
from berth.formats.kubernetes.version import ServerVersion
from berth.formats.kueue.shapes import AdmissionCheck
from berth.kube.api import NAMESPACES, NODES, PODS, ApiError, Client, Resource
from berth.kube.api.client import decode_reply
from berth.kube.api.pages import pages
from berth.kube.api.resources import discover

T = TypeVar("T")

_PROGRAMS = [Resource("apps/v1", kind, f"{kind.lower()}s") for kind in ("Deployment", "DaemonSet")]
_WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
)


class _Container(schema.Fields, frozen=True):
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _PodSpec(schema.Fields, frozen=True):
    containers: tuple[_Container, ...] = ()
    service_account_name: str = "default"


class _Template(schema.Fields, frozen=True):
    spec: _PodSpec = _PodSpec()


class _Spec(schema.Fields, frozen=True):
    replicas: int = 1
    template: _Template = _Template()


class Program(schema.Object, frozen=True):
    """A Deployment or a DaemonSet."""

    spec: _Spec = _Spec()

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def images(self) -> list[str]:
        return [each.image for each in self.spec.template.spec.containers]

    @property
    def account(self) -> str:
        name = self.spec.template.spec.service_account_name
        return f"system:serviceaccount:{self.namespace}:{name}"

    @property
    def words(self) -> list[str]:
        """Of its containers' command lines."""
        containers = self.spec.template.spec.containers
        return [word for each in containers for word in (*each.command, *each.args)]

    def flags(self) -> Iterator[tuple[str, str]]:
        """Each name without its dashes, and its value, which is empty for a switch."""
        for word, following in pairwise([*self.words, "--"]):
            if word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                yield name, value if equals or following.startswith("--") else following


class _Hook(schema.Fields, frozen=True):
    namespace_selector: schema.LabelSelector = schema.LabelSelector()


class Webhooks(schema.Object, frozen=True):
    """A MutatingWebhookConfiguration."""

    webhooks: tuple[_Hook, ...] = ()

    def reach(self, namespace: schema.Namespace) -> bool:
        labels = schema.strings(namespace.metadata.labels)
        return any(label_selector(it.namespace_selector).matches(labels) for it in self.webhooks)


class _Group(schema.Fields, frozen=True):
    name: str


class _Groups(schema.Fields, frozen=True):
    groups: tuple[_Group, ...] = ()


@dataclass
class Survey:
    """A list is empty if it could not be read."""

    version: ServerVersion
    groups: set[str]
    programs: list[Program] = field(default_factory=list)
    """Those that are not scaled to zero."""
    webhooks: list[Webhooks] = field(default_factory=list)
    namespaces: list[schema.Namespace] = field(default_factory=list)
    nodes: list[schema.Node] = field(default_factory=list)
    pods: list[schema.Pod] = field(default_factory=list)
    slices: list[shapes.ResourceSlice] = field(default_factory=list)
    checks: list[AdmissionCheck] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """The plurals of the kinds that the caller may not list."""


async def survey(client: Client) -> Survey:
    groups = {each.name for each in (await client.get("/apis", _Groups)).groups}
    found = Survey(await client.get("/version", ServerVersion), groups | {""})

    async def listed(resource: Resource, shape: type[T]) -> list[T]:
        path = resource.path()
        try:
            return [
                decode_reply(bytes(item), shape, f"GET {path}")
                async for page in pages(client, path, consistent=False)
                for item in page.items or ()
            ]
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            found.unchecked.append(resource.plural)
            return []

    for resource in _PROGRAMS:
        found.programs += [it for it in await listed(resource, Program) if it.spec.replicas]
    found.webhooks = await listed(_WEBHOOKS, Webhooks)
    found.namespaces = await listed(NAMESPACES, schema.Namespace)
    found.nodes = await listed(NODES, schema.Node)
    found.pods = [it for it in await listed(PODS, schema.Pod) if not schema.is_finished(it)]
    if slices := (await discover(client, GROUP)).get("ResourceSlice"):
        found.slices = await listed(slices, shapes.ResourceSlice)
    if checks := (await discover(client, kueue.GROUP)).get("AdmissionCheck"):
        found.checks = await listed(checks, AdmissionCheck)
    return found
