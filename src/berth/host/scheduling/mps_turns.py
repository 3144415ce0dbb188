"""MPS serves one user at a time. To the engine, that is an anti-affinity between users' clients."""

from msgspec.structs import replace

from berth.model.demand import Demand, PodAffinity, PodSet, PodTerm
from berth.model.frozen import FrozenMap
from berth.model.selectors import EVERYTHING, Requirement, Selector

_SERVER, _USER = "berth/mps", "berth/mps-user"

NODE_LABELS = FrozenMap({_SERVER: "local"})


def as_client(demand: Demand) -> Demand:
    user = demand.namespace
    others = Selector((Requirement(_USER, "Exists"), Requirement(_USER, "NotIn", (user,))))
    term = PodTerm(PodSet(others, namespace_selector=EVERYTHING), _SERVER)
    labels = FrozenMap({**demand.labels, _USER: user})
    return replace(demand, labels=labels, pod_affinity=PodAffinity(forbidden=(term,)))
