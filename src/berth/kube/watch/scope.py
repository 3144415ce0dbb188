"""Which pods are Berth's to place, and on which nodes."""

from dataclasses import dataclass

from msgspec.structs import replace

from berth.formats.webhook.policy import Reach
from berth.formats.yunikorn.settings import Settings
from berth.kube.configuration import Configuration, DeviceConfig
from berth.model.pod import Pod
from berth.model.selectors import EVERYTHING, Selector


@dataclass(frozen=True)
class Scope:
    """The pods and nodes that Berth is in charge of, and the settings by which it reads them."""

    schedulers: frozenset[str] = frozenset()
    """The values of `schedulerName` that Berth answers to; all of them if it is empty."""
    namespaces: frozenset[str] = frozenset()
    """All of them if it is empty."""
    nodes: Selector = EVERYTHING
    webhook: Reach | None = None
    """Where user stamps are checked. Without a webhook, all are believed."""
    devices: DeviceConfig | None = None
    """Names the resources that are shares of cards. Without it, they have their usual names."""
    configuration: Configuration | None = None
    volcano_config: str | None = None
    """As NAMESPACE/NAME, if it is not the usual one."""

    @property
    def settings(self) -> Settings:
        return self.configuration.settings if self.configuration else Settings()

    def covers(self, scheduler: str, namespace: str) -> bool:
        return (not self.schedulers or scheduler in self.schedulers) and (
            not self.namespaces or namespace in self.namespaces
        )

    def owns(self, pod: Pod) -> bool:
        return self.covers(pod.scheduler, pod.namespace)

    def as_foreign(self, pod: Pod) -> Pod:
        """A pod out of scope, as another scheduler's: it is in no queue, and is never evicted."""
        if pod.scheduler in self.schedulers:
            return replace(pod, scheduler=f"{pod.scheduler} (out of scope)")
        return pod

    def with_node_selector(self, pod: Pod) -> Pod:
        """One of Berth's pods, as the engine must see it live.

        It keeps the selector once it is bound, so that the engine knows it for the pod it placed.
        """
        return pod.within(self.nodes)
