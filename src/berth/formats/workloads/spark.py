"""SparkApplication, whose pods Spark builds from cores and JVM sizes rather than a template."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import SPARK_APPLICATION_NAME
from berth.formats.workloads.roles import (
    BadWorkload,
    Count,
    Role,
    Slot,
    Suspendable,
    SuspendableSpec,
    annotated,
    numbered,
    or_one,
    task_group,
    with_spec,
)
from berth.formats.yunikorn.task_groups import (
    TASK_GROUP_NAME,
    TASK_GROUPS,
    TaskGroup,
    write_task_groups,
)
from berth.model.gangs import Gang
from berth.model.node import Node

_MIB = 2**20
_LEAST_OVERHEAD = 384
_SIZE = re.compile(r"([0-9]{1,19})(?:([kmgtp])b?|(b))?", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{0,9}\.?[0-9]{1,19}")
_POD_FIELDS = ("affinity", "host_network", "priority_class_name", "scheduler_name")


class Gpu(schema.Fields, frozen=True):
    """The resource name and count of a Spark pod's GPUs."""

    name: str | None = None
    quantity: Count | None = None


class SparkPod(schema.Fields, frozen=True):
    """The settings of the driver, or of the executors."""

    template: schema.PodTemplate | None = None
    pod_name: str | None = None
    instances: Count | None = None
    cores: Count | None = None
    core_request: schema.Quantity = None
    core_limit: schema.Quantity = None
    memory: str | None = None
    memory_overhead: str | None = None
    memory_limit: str | None = None
    ports: tuple[schema.Port, ...] | None = None
    gpu: Gpu | None = None
    labels: schema.StringMap | None = None
    annotations: schema.StringMap | None = None
    node_selector: schema.StringMap | None = None
    affinity: schema.Affinity | None = None
    tolerations: tuple[schema.Toleration, ...] | None = None
    host_network: bool | None = None
    priority_class_name: str | None = None
    scheduler_name: str | None = None
    volume_mounts: tuple[schema.Named, ...] | None = None
    sidecars: tuple[schema.Container, ...] | None = None
    init_containers: tuple[schema.Container, ...] | None = None


class DynamicAllocation(schema.Fields, frozen=True):
    """How many executors an application starts with, if their number varies."""

    enabled: bool | None = None
    initial_executors: Count | None = None
    min_executors: Count | None = None


class SchedulerOptions(schema.Fields, frozen=True):
    """The queue and priority for a batch scheduler."""

    queue: str | None = None
    priority_class_name: str | None = None


class SparkSpec(SuspendableSpec, frozen=True):
    """A driver, its executors, and the configuration that sizes them."""

    driver: SparkPod
    executor: SparkPod
    type: str | None = None
    spark_conf: schema.StringMap | None = None
    memory_overhead_factor: str | None = None
    dynamic_allocation: DynamicAllocation | None = None
    node_selector: schema.StringMap | None = None
    volumes: tuple[schema.Volume, ...] | None = None
    batch_scheduler: str | None = None
    batch_scheduler_options: SchedulerOptions | None = None


class SparkState(schema.Fields, frozen=True):
    """The operator's word for how far an application has come."""

    state: str | None = None


class SparkStatus(schema.Fields, frozen=True):
    """The status of a SparkApplication."""

    application_state: SparkState | None = None


class SparkApplication(Suspendable, frozen=True, kw_only=True):
    """A driver pod and its executors."""

    spec: SparkSpec
    status: SparkStatus | None = None

    @property
    def finished(self) -> bool:
        state = self.status.application_state if self.status else None
        return state is not None and state.state in ("SUCCEEDING", "COMPLETED", "FAILING", "FAILED")

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        driver = [Slot(self.spec.driver.pod_name or f"{self.name}-driver")]
        executors = numbered(f"{self.name}-exec", itertools.count(1), "spark-exec-id")
        counts = {"driver": 1, "executor": self._executors()}
        templates = {role: self._template(role, getattr(self.spec, role)) for role in counts}
        labels, conf = {SPARK_APPLICATION_NAME: self.name}, self.spec.spark_conf or {}
        if self.spec.batch_scheduler == "yunikorn":
            groups = (self._task_group(role, n, templates[role]) for role, n in counts.items() if n)
            templates = _in_task_groups(templates, groups)
            labels |= {"queue": self._queue} if self._queue else {}
        for role, slots in (("driver", driver), ("executor", executors)):
            yield Role(
                templates[role],
                counts[role],
                slots,
                marks={"spark-role": role},
                unmodelled=tuple(f'the setting "{it}"' for it in conf if _is_unmodelled(it, role)),
                labels=labels,
                stand_ins={"spark-app-selector": f"spark-{self.metadata.uid}"},
            )

    def gang(self) -> Gang | None:
        """A PodGroup has a minimum of 1, since the driver must run before any executor exists."""
        if self.spec.batch_scheduler == "volcano":
            name = Convention.VOLCANO.gang(f"spark-{self.name}-pg")
            options = self.spec.batch_scheduler_options or SchedulerOptions()
            queue, class_ = volcano_queue(options.queue), options.priority_class_name or ""
            return Gang(self.namespace, name, 1, queue=queue, priority_class=class_)
        if self.spec.batch_scheduler == "kube-scheduler":
            return Gang(self.namespace, Convention.COSCHEDULING.gang(f"{self.name}-pg"), 1)
        return None

    @property
    def _queue(self) -> str:
        return (self.spec.batch_scheduler_options or SchedulerOptions()).queue or ""

    def _conf(self, key: str) -> str | None:
        return (self.spec.spark_conf or {}).get(f"spark.{key}")

    def _settings(self, stem: str) -> schema.StringMap:
        """Those that Spark takes as a map, whose keys end their names."""
        prefix, conf = f"spark.kubernetes.{stem}", self.spec.spark_conf or {}
        return {key.removeprefix(prefix): conf[key] for key in conf if key.startswith(prefix)}

    def _number(self, key: str, stated: str | None = None) -> float | None:
        text = stated or self._conf(key)
        if text and not _NUMBER.fullmatch(text):
            path = ("spec", "sparkConf", f"spark.{key}")
            raise BadWorkload(path, f'has "{text}" for spark.{key}, which is not a number')
        return float(text) if text else None

    def _mebibytes(self, key: str, stated: str | None = None, unit: str = "m") -> int | None:
        """A JVM size, in which `4g` is 4 GiB and a bare number counts in `unit`."""
        text = stated or self._conf(key)
        if not text:
            return None
        size = _SIZE.fullmatch(text.strip())
        if not size:
            path = ("spec", *key.split(".")) if stated else ("spec", "sparkConf", f"spark.{key}")
            raise BadWorkload(path, f'has "{text}" for {key}; write a JVM size, such as 512m or 4g')
        power = "bkmgtp".index((size[2] or size[3] or unit).lower())
        return (int(size[1]) << 10 * power) // _MIB

    def _executors(self) -> int:
        stated = self.spec.executor.instances
        if stated is None and (configured := self._number("executor.instances")) is not None:
            stated = int(configured)
        dynamic = self.spec.dynamic_allocation or DynamicAllocation()
        if not dynamic.enabled and self._conf("dynamicAllocation.enabled") != "true":
            return or_one(stated)
        initial = dynamic.initial_executors or self._number("dynamicAllocation.initialExecutors")
        least = dynamic.min_executors or self._number("dynamicAllocation.minExecutors")
        return int(max(stated or 0, initial or 0, least or 0))

    def _memory(self, role: str, pod: SparkPod) -> str:
        heap = self._mebibytes(f"{role}.memory", pod.memory) or 1024
        overhead = self._mebibytes(f"{role}.memoryOverhead", pod.memory_overhead)
        if overhead is None:
            factors = (
                self._number(f"{role}.memoryOverheadFactor"),
                self._number("kubernetes.memoryOverheadFactor", self.spec.memory_overhead_factor),
                0.4 if self.spec.type in ("Python", "R") else 0.1,
            )
            factor = next(each for each in factors if each is not None)
            overhead = max(int(heap * factor), _LEAST_OVERHEAD)
        if role == "executor" and self.spec.type == "Python":
            overhead += self._mebibytes("executor.pyspark.memory") or 0
        if role == "executor" and self._conf("memory.offHeap.enabled") == "true":
            overhead += self._mebibytes("memory.offHeap.size", unit="b") or 0
        return f"{heap + overhead}Mi"

    def _resources(self, role: str, pod: SparkPod, own: schema.Requirements) -> schema.Requirements:
        cpu = pod.core_request or self._conf(f"kubernetes.{role}.request.cores")
        limits = (own.limits or {}) | {"memory": self._memory(role, pod)}
        requests = (own.requests or {}) | {
            "cpu": cpu or pod.cores or self._conf(f"{role}.cores") or 1,
            "memory": limits["memory"],
        }
        if most := self._mebibytes(f"{role}.memoryLimit", pod.memory_limit):
            limits["memory"] = f"{most}Mi"
        if cpu_limit := pod.core_limit or self._conf(f"kubernetes.{role}.limit.cores"):
            limits["cpu"] = cpu_limit
        if pod.gpu and pod.gpu.name and pod.gpu.quantity:
            limits[pod.gpu.name] = pod.gpu.quantity
        elif vendor := self._conf(f"{role}.resource.gpu.vendor"):
            limits[f"{vendor}/gpu"] = self._conf(f"{role}.resource.gpu.amount")
        return replace(own, requests=requests, limits=limits)

    def _task_group(self, role: str, count: int, template: schema.PodTemplate) -> TaskGroup:
        """The operator describes only Spark's own CPU and memory, and ignores a pod template."""
        pod: SparkPod = getattr(self.spec, role)
        requests = ((template.spec.containers or ())[0].resources or schema.Requirements()).requests
        size = {key: each for key, each in (requests or {}).items() if key in ("cpu", "memory")}
        spec = schema.PodSpec(
            containers=(schema.Container(resources=schema.Requirements(requests=size)),),
            node_selector=_merged(self.spec.node_selector, pod.node_selector),
            tolerations=pod.tolerations,
            affinity=pod.affinity,
        )
        return task_group(f"spark-{role}", count, replace(template, spec=spec))

    def _template(self, role: str, pod: SparkPod) -> schema.PodTemplate:
        template = pod.template or schema.PodTemplate()
        spec, metadata = template.spec, template.metadata or schema.NO_METADATA
        # Spark takes its container by name, or else the first.
        name = f"spark-kubernetes-{role}"
        containers = spec.containers or [schema.Container(name)]
        main, *others = sorted(containers, key=lambda each: each.name != name)
        resources = self._resources(role, pod, main.resources or schema.Requirements())
        ports = (*(main.ports or ()), *(pod.ports or ()))
        selected = self._settings("node.selector."), self._settings(f"{role}.node.selector.")
        stated = {name: getattr(pod, name) or getattr(spec, name) for name in _POD_FIELDS}
        stated["scheduler_name"] = self.spec.batch_scheduler or stated["scheduler_name"]
        mounted = {each.name for each in pod.volume_mounts or ()}
        volumes = [each for each in self.spec.volumes or () if each.name in mounted]
        metadata = replace(
            metadata,
            labels=_merged(
                self.metadata.labels, metadata.labels, self._settings(f"{role}.label."), pod.labels
            ),
            annotations=_merged(
                metadata.annotations, self._settings(f"{role}.annotation."), pod.annotations
            ),
        )
        return with_spec(
            replace(template, metadata=metadata),
            containers=(
                replace(main, resources=resources, ports=ports),
                *others,
                *(pod.sidecars or ()),
            ),
            init_containers=(*(spec.init_containers or ()), *(pod.init_containers or ())),
            node_selector=_merged(
                spec.node_selector, *selected, self.spec.node_selector, pod.node_selector
            ),
            tolerations=(*(spec.tolerations or ()), *(pod.tolerations or ())),
            volumes=(*(spec.volumes or ()), *volumes),
            **stated,
        )


def _in_task_groups(
    templates: dict[str, schema.PodTemplate], groups: Iterable[TaskGroup]
) -> dict[str, schema.PodTemplate]:
    """Each pod names its group, and only the driver describes them."""
    driver = annotated(templates["driver"], {TASK_GROUPS: write_task_groups(groups)})
    return {
        role: annotated(template, {TASK_GROUP_NAME: f"spark-{role}"})
        for role, template in (templates | {"driver": driver}).items()
    }


def _is_unmodelled(setting: str, role: str) -> bool:
    unread = ("podTemplateFile", "volumes.persistentVolumeClaim.")
    return setting.startswith(tuple(f"spark.kubernetes.{role}.{each}" for each in unread))


def _merged(*maps: schema.StringMap | None) -> schema.StringMap:
    return {key: value for each in maps for key, value in (each or {}).items()}
