"""New nodes like an existing one, with the daemons that they would start."""

import math

from msgspec.structs import replace

from berth.fit.new_nodes import copied_daemons, copies
from berth.formats.errors import InputError
from berth.model.node import Node
from berth.model.pod import Pod
from berth.offline.arguments import named_node

MOST_ADDED_NODES = 50_000


def clones(nodes: dict[str, Node], how_many: int, like: str | None) -> list[Node]:
    if not 0 <= how_many <= MOST_ADDED_NODES:
        raise InputError("--add-nodes", None, f"must be from 0 to {MOST_ADDED_NODES:,}")
    if like is None:
        if how_many:
            raise InputError("--add-nodes", None, "needs --like NODE, the node to copy")
        return []
    if not how_many:
        raise InputError("--like", None, "needs --add-nodes N, the number of copies")
    return copies(named_node(nodes, like, "--like"), how_many, nodes)


def start_daemons(pods: list[Pod], added: list[Node], like: str) -> None:
    """A new node starts its daemons before anything else can land on it."""
    expanded = set()
    for index, pod in enumerate(pods):
        if pod.is_node_bound and pod.node is None and pod.created == math.inf:
            expanded.add((pod.namespace, pod.owner))
            pods[index] = replace(pod, created=-math.inf)
    # A dump of pods alone shows its DaemonSets only through the pods that they have made.
    daemons = [
        pod
        for pod in pods
        if pod.node == like
        and pod.is_node_bound
        and not pod.terminating
        and (pod.namespace, pod.owner) not in expanded
    ]
    pods += copied_daemons(daemons, added)
