"""Devices that bound pods hold, where the input lacks the allocated claims that would say which."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from berth.engine.api import Cache, Search
from berth.fit.cluster import Cluster
from berth.model.claims import EXTENDED_ENTRY, Claim, PodClaim, PodClaims
from berth.model.demand import Demand
from berth.model.devices import DeviceClass, Slice
from berth.model.frozen import FrozenMap, all_of, of_type
from berth.model.node import Node
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.words import counted

_UNKNOWN_HOLDER = "a holder whose claim is not in the input"


class Holders:
    """Such a pod is given the first devices that suit it. If what it asked for is not known
    either, no device of its node can be judged."""

    def __init__(self, nodes: Sequence[Node], cluster_objects: Sequence[ClusterObject]) -> None:
        self._nodes, self._cluster_objects = {node.name: node for node in nodes}, cluster_objects
        self._allocated = {each.key for each in all_of(Claim, cluster_objects) if each.allocation}
        classes = all_of(DeviceClass, cluster_objects)
        self._served = {name for each in classes for name in each.resources}
        self._guessed: dict[object, Claim] = {}
        self._unknown: dict[str, Pod] = {}
        self._cache: Cache | None = None

    def completed(self, pod: Pod) -> Pod:
        """The pod, naming the claims that were guessed for it."""
        if not (node := self._nodes.get(pod.node or "")) or not (pod.details or self._served):
            return pod
        named = of_type(PodClaims, pod.details) or PodClaims(())
        lacking = [it for it in named.claims if (pod.namespace, it.claim) not in self._allocated]
        extended = {
            name: pod.demand.resources[name]
            for name in self._served.intersection(pod.demand.resources).difference(node.allocatable)
            if (pod.namespace, named.extended) not in self._allocated
        }
        if not lacking and not extended:
            return pod
        probe = Pod(pod.uid, pod.name, Demand(FrozenMap(extended), pod.namespace))
        names = self._guess(replace(probe, details=(PodClaims(tuple(lacking)),)), node.name)
        if names is None:
            self._unknown[node.name] = pod
            return pod

        def made(each: PodClaim) -> PodClaim:
            name = names.pop(each.entry, each.claim)
            return replace(each, claim=name, made_for=each.template and pod.uid)

        own = tuple(each if each not in lacking else made(each) for each in named.claims)
        others = (each for each in pod.details if each is not named)
        whole = PodClaims(own, names.get(EXTENDED_ENTRY, named.extended))
        return replace(pod, details=(*others, whole))

    def cluster_objects(self) -> Iterator[ClusterObject]:
        """After all pods have been `completed`."""
        for cluster_object in self._cluster_objects:
            if isinstance(cluster_object, Slice) and self._unknown:
                yield _unjudged(cluster_object, self._unknown)
            elif not (isinstance(cluster_object, Claim) and cluster_object.key in self._guessed):
                yield cluster_object
        yield from self._guessed.values()

    def warnings(self) -> Iterable[str]:
        advice = "add the output of `kubectl get resourceclaims -A -o json`"
        if self._guessed:
            yield f"the devices of {counted(len(self._guessed), 'claim')} are a guess; {advice}"
        if self._unknown:
            node, pod = next(iter(self._unknown.items()))
            yield f"the devices that {pod.full_name} holds on {node} are not known; {advice}"

    def _guess(self, probe: Pod, node: str) -> dict[str, str] | None:
        """The names of its claims, by entry."""
        cache = self._cache = self._cache or self._devices_alone()
        ledger, column = cache.cluster.claims, cache.cluster.table.columns[node]
        specs = {each.claim.key: each.claim.spec for each in ledger.grants.on(probe, column)}
        assignment = Search(cache, probe).on(column)
        if assignment is None or (grant := assignment.grant(ledger)) is None:
            return None if assignment is None else {}
        cache.take(assignment)
        for each in grant.claims:
            before = self._guessed.get(each.key)
            users = (*(before.reserved_for if before else ()), probe.uid)
            claim = Claim(*each.key, each.uid, specs[each.key], each.allocation, users)
            self._guessed[each.key] = claim
        return {each.entry: each.key.name for each in grant.claims}

    def _devices_alone(self) -> Cache:
        cache = Cache(Cluster())
        for node in self._nodes.values():
            cache.put_node(replace(node, taints=(), cordoned=False))
        for cluster_object in self._cluster_objects:
            cache.learn(type(cluster_object), cluster_object.key, cluster_object)
        return cache


def _unjudged(listed: Slice, nodes: Collection[str]) -> Slice:
    devices = (
        replace(it, unjudged=_UNKNOWN_HOLDER) if it.reach in nodes else it for it in listed.devices
    )
    return replace(listed, devices=tuple(devices))
