"""Kueue as the input has it: its queues, its Workloads, and which objects it would manage."""

from collections.abc import Mapping

from berth.formats import kueue
from berth.formats.files.expansion import Expansion
from berth.formats.files.inventory import Entry, Inventory
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import Key, group_of
from berth.formats.kueue import configuration, shapes, workloads
from berth.formats.kueue.setup import read_setup
from berth.formats.workloads.roles import Workload
from berth.model.node import NAMESPACE_NAME_LABEL
from berth.queues.kueue.tree import cycles_of

_KINDS = "MPIJob PyTorchJob TFJob XGBoostJob PaddleJob JAXJob"
FRAMEWORKS = {
    **{
        (group, kind): f"{group}/{kind.lower()}"
        for group, kinds in (
            ("batch", "Job"),
            ("jobset.x-k8s.io", "JobSet"),
            ("kubeflow.org", _KINDS),
            ("trainer.kubeflow.org", "TrainJob"),
            ("ray.io", "RayCluster RayJob RayService"),
            ("sparkoperator.k8s.io", "SparkApplication"),
            ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
        )
        for kind in kinds.split()
    },
    ("batch", "CronJob"): "batch/job",
    ("apps", "StatefulSet"): "statefulset",
}
"""The kinds whose pods Kueue admits together, each with its name in the Configuration. It takes
the pods of any other kind one by one."""


class Scope:
    """Making one warns of each object that Kueue would refuse."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self.config = (
            inventory,
            configuration.inferred(entry.object for entry in inventory.entries.values()),
        )
        for document in reversed(inventory.kueue_configs):
            if config := configuration.read(document):
                self.config = config
                for warning in config.warnings():
                    inventory.warn(document, (), warning)
                break
        entries = {id(entry.object): entry for entry in inventory.entries.values()}
        objects = (entry.object for entry in entries.values())
        self.setup = read_setup(
            objects, self.config, lambda it, *fault: inventory.refuse(entries[id(it)], *fault)
        )
        for cycle in cycles_of(self.setup.cohorts):
            entry = inventory.entries[Key(kueue.GROUP, "Cohort", "", cycle[0])]
            cause = f"its parents form a cycle: {' -> '.join(cycle)}"
            inventory.refuse(entry, ("spec", "parentName"), cause)
        self._namespaces = self.config.managed_namespaces
        self.workloads: dict[tuple[str, str], Entry] = {}
        """Those that have not finished."""
        self.owned: dict[Key, Entry] = {}
        """The same, by each of their owners. Of several, one that holds quota."""
        for key, entry in inventory.entries.items():
            written = entry.object
            if isinstance(written, shapes.Workload) and not workloads.is_finished(written):
                self.workloads[key.namespace, key.name] = entry
                for owner in owners_of(entry):
                    if owner not in self.owned or (written.status and written.status.admission):
                        self.owned[owner] = entry

    @property
    def has_queues(self) -> bool:
        """Without a ClusterQueue, nothing tells what Kueue would admit."""
        return bool(self.setup.cluster_queues)

    def queue_of(
        self, framework: str, namespace: str, labels: Mapping[str, str], is_new: bool
    ) -> str | None:
        """The LocalQueue of such an object: empty if it has none, and None if Kueue leaves the
        object alone. Kueue's webhook has labelled any that is not new."""
        named = labels.get(kueue.QUEUE_NAME)
        if not named and is_new and (namespace, "default") in self.setup.local_queues:
            named = "default"
        if not (named or (is_new and self.config.manage_jobs_without_queue_name)):
            return None
        return (named or "") if not self.exclusion(framework, namespace) else None

    def exclusion(self, framework: str, namespace: str) -> str:
        """Why Kueue ignores such objects, even those that name a queue."""
        if not self.config.integrates(framework):
            return f'Kueue\'s Configuration does not list "{framework}" among its frameworks'
        labels = self.setup.namespaces.get(namespace) or {NAMESPACE_NAME_LABEL: namespace}
        is_known = namespace in self.setup.namespaces or all(
            each.key == NAMESPACE_NAME_LABEL for each in self._namespaces.requirements
        )
        if is_known and not self._namespaces.matches(labels):
            return f'Kueue\'s managedJobsNamespaceSelector leaves out the namespace "{namespace}"'
        return ""

    def manages(self, entry: Entry, owners: list[Key]) -> bool:
        """Whether it is Kueue that starts this workload."""
        key, written = entry.key, entry.object
        if not self.owned.keys().isdisjoint((key, *owners)):
            return True
        framework = FRAMEWORKS.get(key[:2])
        if framework is None or not self.has_queues or not isinstance(written, Workload):
            return False
        return self.queue_of(framework, key.namespace, written.labels, not entry.dumped) is not None

    def stated_cause(self, key: Key) -> str:
        written = self.owned[key].object if key in self.owned else None
        return workloads.stated_cause(written) if isinstance(written, shapes.Workload) else ""

    def bypass(self, key: Key, expansion: Expansion) -> str:
        """Why Kueue will not hold back a manifest that names a queue."""
        if not (expansion.is_submitted and expansion.is_queued) or expansion.is_suspended:
            return ""
        if framework := "deployment" if key.kind == "Deployment" else FRAMEWORKS.get(key[:2]):
            return self.exclusion(framework, key.namespace)
        return "Kueue does not know its kind; put the label on its pod template"

    def holds(self, key: Key, written: Workload, expansion: Expansion) -> str:
        """Why a workload that names a queue never gets as far as its ClusterQueue."""
        framework = FRAMEWORKS.get(key[:2])
        is_ignored = framework and expansion.is_suspended and not expansion.is_managed
        if is_ignored and (cause := self.exclusion(framework or "", key.namespace)):
            return f"it stays suspended, as {cause}"
        name = written.labels.get(kueue.QUEUE_NAME, "")
        local = self.setup.local_queues.get((key.namespace, name))
        if local and local.stop != "None" and expansion.is_submitted and not self.has_queues:
            return f'its LocalQueue "{name}" is stopped by its stopPolicy {local.stop}'
        return ""


def owners_of(entry: Entry) -> list[Key]:
    references: tuple[schema.OwnerReference, ...] = entry.object.metadata.owner_references or ()
    return [
        Key(group_of(each.api_version or ""), each.kind or "", entry.key.namespace, each.name or "")
        for each in references
    ]
