"""Manifests of a small cluster with a cloud's labels: two blocks of two racks of two nodes."""

from itertools import product

from tests.support.manifests import manifest
from tests.support.objects import node, pod

GPU, LEVEL = "nvidia.com/gpu", "cloud.google.com/gce-topology-"


def cluster():
    """Half of one node is taken, and one node has no label."""
    for block, rack, number in product(("b1", "b2"), ("r1", "r2"), (1, 2)):
        labels = {f"{LEVEL}block": block, f"{LEVEL}subblock": rack}
        yield node(f"{block}-{rack}-{number}", resources={GPU: "8"}, labels=labels)
    yield node("login")
    yield pod("notebook", resources={GPU: "4"}, nodeName="b1-r1-1")


def training(pods, **annotations):
    container = {"name": "main", "image": "train", "resources": {"limits": {GPU: "8"}}}
    annotations["scheduling.volcano.sh/group-min-member"] = str(pods)
    template = {"metadata": {"annotations": annotations}, "spec": {"containers": [container]}}
    spec = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    return manifest("batch/v1", "Job", "train", spec={**spec, "template": template})
