"""Random nodes and pods over a small alphabet, so that the rules meet each other often."""

from hypothesis import strategies as st

from berth.engine.messages import ObjectGone
from berth.model.demand import (
    HostPort,
    NodeAffinity,
    NodeTerm,
    PodAffinity,
    PodSet,
    PodTerm,
    Spread,
    Toleration,
)
from berth.model.devices import EVERYWHERE, Device, DeviceClass, Slice
from berth.model.node import HOSTNAME_LABEL, Taint
from berth.model.selectors import Requirement, Selector
from tests.support.model import namespace, node, pod

NODE_NAMES = st.sampled_from("abcde")
NAMESPACE_NAMES = st.sampled_from(["default", "other"])
_VALUES = st.sampled_from("12")
_TOPOLOGIES = st.sampled_from(["zone", HOSTNAME_LABEL])


def _few(elements, most=1):
    return st.lists(elements, max_size=most, unique=True).map(tuple)


def _labels(*keys):
    return st.dictionaries(st.sampled_from(keys), _VALUES)


def _selectors(*keys):
    operators = st.sampled_from(["In", "In", "NotIn", "Exists", "DoesNotExist"])
    requirement = st.builds(Requirement, st.sampled_from(keys), operators, st.tuples(_VALUES))
    return _few(requirement, 2).map(Selector)


_EFFECTS = st.sampled_from(["NoSchedule", "PreferNoSchedule"])
nodes = st.builds(
    node,
    NODE_NAMES,
    cpu=st.integers(1, 6),
    gpu=st.integers(0, 2),
    pods=st.sampled_from([110, 2]),
    taints=_few(st.builds(Taint, st.just("t"), _VALUES, _EFFECTS)),
    cordoned=st.sampled_from([False] * 5 + [True]),
    zone=_VALUES,
) | st.builds(node, NODE_NAMES)
namespaces = st.builds(namespace, NAMESPACE_NAMES, tier=_VALUES)


def _slice(name, count):
    """That of `all` can be used from every node."""
    reach = EVERYWHERE if name == "all" else name
    devices = tuple(Device(f"gpu-{number}", reach) for number in range(count))
    return Slice(name, "driver", name, 1, 1, reach, devices)


_CLASSES = DeviceClass("old", (), "gpu", created=1), DeviceClass("new", (), "gpu", created=2)
device_changes = st.one_of(
    st.sampled_from(_CLASSES),
    st.sampled_from([ObjectGone(DeviceClass, each.name) for each in _CLASSES]),
    st.builds(_slice, NODE_NAMES | st.just("all"), st.integers(0, 2)),
)
"""With a class, the nodes that list no `gpu` serve it from their slices."""

_pod_sets = st.builds(
    PodSet, _selectors("app", "rev"), st.tuples(NAMESPACE_NAMES), st.none() | _selectors("tier")
)
_terms = st.builds(PodTerm, _pod_sets, _TOPOLOGIES)
_node_terms = st.builds(NodeTerm, _selectors("zone"))
_spreads = st.builds(
    Spread,
    _TOPOLOGIES,
    st.integers(1, 2),
    _selectors("app"),
    st.sampled_from(["DoNotSchedule", "ScheduleAnyway"]),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
)
_RULES = {
    "node_affinity": st.builds(
        NodeAffinity, _selectors("zone"), preferred=_few(st.tuples(st.just(5), _node_terms))
    ),
    "tolerations": st.just((Toleration("t"),)),
    "ports": _few(st.builds(HostPort, st.just(80), address=st.sampled_from(["0.0.0.0", "::1"]))),
    "pod_affinity": st.builds(
        PodAffinity,
        _few(_terms, 2),
        _few(_terms),
        _few(st.tuples(st.sampled_from([-3, 7]), _terms)),
    ),
    "spread": _few(_spreads, 2),
}


@st.composite
def pods(draw, name):
    rules = {rule: draw(_RULES[rule]) for rule in draw(_few(st.sampled_from(list(_RULES)), 2))}
    return pod(
        name,
        cpu=draw(st.integers(0, 3)),
        gpu=draw(st.sampled_from([0, 0, 1, 1, 2])),
        labels=draw(_labels("app", "rev")),
        namespace=draw(NAMESPACE_NAMES),
        priority=draw(st.integers(0, 1)),
        **rules,
    )
