"""What HAMi's webhook adds to a new pod that asks for cards, and what it refuses.

One thing differs. HAMi gives a pod that asks only for whole cards a limit on cores too, which no
node lists, so that no autoscaler adds a node for it. Here that pod's resources stay as written.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from berth.formats.hami import asks
from berth.formats.hami.asks import Refused
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Path
from berth.model.cards import ALL_CORES
from berth.model.shares import Load, ShareRequest, Shares, amounts, peak
from berth.model.vendors import Vendor

IGNORE = "hami.io/webhook"
"""A label of a pod or a namespace, with the value `ignore`."""


def admit(pod: schema.Pod, vendors: Sequence[Vendor]) -> Shares | None:
    """What the pod will ask for once it has its defaults. Raises `Refused`."""
    known = {name for vendor in vendors for name in vendor.resources}
    for _, container in asks.containers(pod.spec):
        for name in (container.resources and container.resources.limits) or ():
            if name not in known and (refusal := asks.foreign_refusal(name)):
                raise Refused(refusal.message)
    annotations = schema.strings(pod.metadata.annotations)
    return asks.read_shares(pod.spec, annotations, vendors, admitting=True)


def check(pod: schema.Pod, shares: Shares, quota_left: Mapping[str, int]) -> None:
    """Raises `Refused`. A percentage counts for no memory until its card is known."""
    asks.refuse_privileged(pod.spec)
    if pod.spec.node_name:
        raise Refused("it has a nodeName, so no scheduler would choose its cards")
    vendors = dict.fromkeys(ask.vendor for ask in shares.asks)
    total = amounts((vendor, _least(shares, vendor)) for vendor in vendors)
    for name in (name for vendor in vendors for name in (vendor.memory, vendor.cores)):
        if name in quota_left and total.get(name, 0) > quota_left[name]:
            left = f"its namespace's ResourceQuota has {quota_left[name]:,} left"
            raise Refused(f"it needs {total[name]:,} {name}, and {left}")


def defaults(
    pod: schema.Pod, written: Mapping[str, Any], shares: Shares | None, vendors: Sequence[Vendor]
) -> Iterator[tuple[Path, object]]:
    """Fields to set. `written` is the pod as it came, with the fields that `schema` skips."""
    asked = {(ask.container, ask.vendor): ask for ask in (shares.asks if shares else ())}
    every = list(asks.containers(pod.spec))
    whole = all(asks.stated(c, v).keys() <= {v.count} for _, c in every for v in vendors)
    first = len(pod.spec.init_containers or ())
    for container, own in every:
        starts = container.position < first
        field = "initContainers" if starts else "containers"
        index = container.position - (0 if starts else first)
        variables: dict[str, str] = {}
        for vendor in vendors:
            stated, ask = asks.stated(own, vendor), asked.get((container, vendor))
            variables |= _variables(vendor, stated, ask is not None)
            for name, amount in _limits(ask, stated, whole).items() if ask else ():
                for side in ("limits", "requests"):
                    yield ("spec", field, index, "resources", side, name), str(amount)
        # Ascend's chips share one variable, and those not asked for must not hide this one.
        for name, _ in (v.hiding for v in vendors if v.hiding and (container, v) in asked):
            variables.pop(name, None)
        present = written["spec"][field][index].get("env") or []
        last = {each.get("name"): each.get("value", "") for each in present}
        if added := [{"name": k, "value": v} for k, v in variables.items() if last.get(k) != v]:
            yield ("spec", field, index, "env"), [*present, *added]
    runtime = next((vendor.runtime_class for _, vendor in asked if vendor.runtime_class), None)
    if runtime and not pod.spec.runtime_class_name:
        yield ("spec", "runtimeClassName"), runtime


def _least(shares: Shares, vendor: Vendor) -> Load:
    return peak(
        (Load(ask.count, ask.count * ask.memory, ask.count * ask.cores), ask.container.lasting)
        for ask in shares.asks
        if ask.vendor == vendor
    )


def _limits(ask: ShareRequest, stated: Mapping[str, int], whole: bool) -> dict[str, int]:
    vendor = ask.vendor
    limits = asks.admitted_count(stated, vendor)
    if vendor.whole_is_exclusive and ask.cores == ALL_CORES and not whole:
        limits[vendor.cores] = stated.get(vendor.cores, ALL_CORES)
    if vendor.slicing and not whole:
        limits[vendor.memory] = (ask.memory or vendor.slicing.whole) // vendor.memory_unit
    return {name: amount for name, amount in limits.items() if stated.get(name) != amount}


def _variables(vendor: Vendor, stated: Mapping[str, int], asking: bool) -> dict[str, str]:
    variables = {}
    if vendor.priority in stated:
        variables["CUDA_TASK_PRIORITY"] = str(stated[vendor.priority])
    if asking and vendor.core_policy:
        variables["GPU_CORE_UTILIZATION_POLICY"] = vendor.core_policy
    if not asking and vendor.hiding:
        variables[vendor.hiding[0]] = vendor.hiding[1]
    return variables
