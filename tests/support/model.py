"""Short ways to make model values, and an engine that checks itself after every event."""

from berth.engine.core import Engine
from berth.engine.messages import NodeSeen, ObjectSeen, Placed, PodSeen, QueuesSeen
from berth.engine.queries.explain import Explainer
from berth.model.demand import Demand, PodSet, PodTerm
from berth.model.frozen import FrozenMap
from berth.model.node import HOSTNAME_LABEL, Namespace, Node
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.selectors import Selector

GIB = 2**30
_EVENTS = {Node: NodeSeen, Pod: PodSeen, ClusterObject: ObjectSeen, QueueConfig: QueuesSeen}


def _resources(cpu, memory, gpu, pods):
    amounts = {"cpu": int(cpu * 1000), "memory": memory * GIB, "gpu": gpu, "pods": pods}
    return FrozenMap({name: amount for name, amount in amounts.items() if amount})


def node(name, cpu=8, memory=32, gpu=0, pods=110, taints=(), cordoned=False, **labels):
    labels = FrozenMap({HOSTNAME_LABEL: name, **labels})
    return Node(name, _resources(cpu, memory, gpu, pods), labels, tuple(taints), cordoned)


def namespace(name, **labels):
    return Namespace(name, FrozenMap(labels))


def pod(name, cpu=1, memory=0, gpu=0, on=None, labels=(), **fields):
    """`fields` may belong to the pod or to its demand. The name doubles as the UID."""
    demanded = {key: fields.pop(key) for key in Demand.__struct_fields__ if key in fields}
    demand = Demand(_resources(cpu, memory, gpu, 1), labels=FrozenMap(labels), **demanded)
    return Pod(fields.pop("uid", name), name, demand, node=on, **fields)


def term(key, namespaces=("default",), namespace_selector=None, **labels):
    return PodTerm(PodSet(Selector.of(labels), namespaces, namespace_selector), key)


class Bench:
    def __init__(self, *things, **options):
        self.engine = Engine(**options)
        self.now = 0.0
        self.send(*things)

    def send(self, *things):
        """Takes events, and nodes, pods, objects and queues as short for having seen them."""
        decisions = []
        for thing in things:
            seen = next((e for kind, e in _EVENTS.items() if isinstance(thing, kind)), None)
            decisions += self.engine.handle(seen(thing) if seen else thing, self.now)
            self.engine.check()
        return decisions

    def settle(self, *things):
        decisions = self.send(*things) + self.engine.decide(self.now)
        while self.engine.busy:
            decisions += self.engine.decide(self.now)
        self.engine.check()
        return decisions

    def place(self, *things):
        """The nodes that were chosen, by pod name."""
        return {d.pod.name: d.node for d in self.settle(*things) if isinstance(d, Placed)}

    def explain(self, candidate):
        return Explainer(self.engine.cache).explain(candidate)

    def fits(self, candidate):
        return list(self.explain(candidate).fits)
