"""The made-up machines and pods of `machines`, as the model's values."""

import msgspec

from berth.formats.files.new_pods import NewPods
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.plugins import Admission
from berth.formats.kubernetes.admission.quotas import Quotas
from berth.formats.objects.nodes import to_node
from berth.formats.objects.pods import PodReader
from tests.support import machines

TWO_SOCKETS = machines.machine(2, 2, 8)
"""NUMA node 0 has CPUs 0-3 and 8-11, and node 1 the rest."""

_pods = NewPods(Admission([]), PodReader(), Quotas())


def node(name, kubelet, *held, rows=TWO_SOCKETS, **fields):
    document = machines.node(name, rows, kubelet, *held, **fields)
    return to_node(msgspec.convert(document, schema.Node))


def pod(name, *containers, on=None, metadata=None, **fields):
    document = machines.pod(name, *containers, nodeName=on, **fields)
    document["metadata"] |= metadata or {}
    return _pods.create(msgspec.convert(document, schema.Pod))
