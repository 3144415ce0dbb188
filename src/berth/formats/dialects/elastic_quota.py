"""ElasticQuota. The scheduler plugins and Koordinator each have it in an API group of their own."""

from msgspec.structs import replace

from berth.formats.dialects.common import amounts, annotation, converter
from berth.formats.kubernetes import schema
from berth.model.dialects import Dialect, QueueObject
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.resources import CPU, MEMORY

PLUGINS_GROUP, KOORDINATOR_GROUP = "scheduling.x-k8s.io", "scheduling.sigs.k8s.io"
KOORDINATOR = "quota.scheduling.koordinator.sh/"
ANNOTATIONS = tuple(KOORDINATOR + it for it in ("namespaces", "shared-weight", "total-resource"))
RUNTIME, REQUEST = KOORDINATOR + "runtime", KOORDINATOR + "request"
_ROOT = "koordinator-root-quota"
_BUILT_IN = (_ROOT, "koordinator-default-quota", "koordinator-system-quota")
"""They bound nothing, and what their pods use is taken off what the others divide."""


class ElasticQuotaSpec(schema.Fields, frozen=True):
    """What is guaranteed, and the most that may be used."""

    min: schema.ResourceList | None = None
    max: schema.ResourceList | None = None


class ElasticQuotaStatus(schema.Fields, frozen=True):
    """What its pods use."""

    used: schema.ResourceList | None = None


class ElasticQuota(schema.Object, frozen=True):
    """A quota of the scheduler plugins or of Koordinator."""

    spec: ElasticQuotaSpec | None = None
    status: ElasticQuotaStatus | None = None


def _of_plugins(written: ElasticQuota, named: QueueObject) -> QueueObject:
    """A `max` that leaves out CPU, memory or local storage allows none."""
    spec = written.spec or ElasticQuotaSpec()
    unlisted = dict.fromkeys((CPU, MEMORY, "ephemeral-storage"), 0)
    return replace(
        named,
        namespaces=(named.namespace,),
        entitlement=amounts(spec.min),
        ceiling=EMPTY if spec.max is None else FrozenMap(unlisted | amounts(spec.max)),
    )


def _of_koordinator(written: ElasticQuota, named: QueueObject) -> QueueObject:
    spec, labels = written.spec or ElasticQuotaSpec(), written.metadata.labels or {}
    ceiling, entitlement = amounts(spec.max), amounts(spec.min)
    listed = annotation(written, KOORDINATOR + "namespaces", tuple[str, ...]) or ()
    weights = amounts(annotation(written, KOORDINATOR + "shared-weight", schema.ResourceList))
    parent = labels.get(KOORDINATOR + "parent") or _ROOT
    return replace(
        named,
        parent="" if parent == _ROOT else parent,
        namespaces=(*listed, *[named.name] * (named.name == named.namespace)),
        entitlement=FrozenMap(dict.fromkeys(ceiling, 0) | entitlement),
        ceiling=ceiling,
        withheld=entitlement
        if labels.get(KOORDINATOR + "allow-lent-resource") == "false"
        else EMPTY,
        weights=FrozenMap(weights if any(weights.values()) else ceiling),
        total=amounts(annotation(written, KOORDINATOR + "total-resource", schema.ResourceList)),
    )


of_plugins = converter(Dialect.ELASTIC_QUOTA, _of_plugins)


def of_koordinator(written: ElasticQuota) -> list[QueueObject]:
    queues = converter(Dialect.KOORDINATOR, _of_koordinator)(written)
    return [queue for queue in queues if queue.name not in _BUILT_IN]
