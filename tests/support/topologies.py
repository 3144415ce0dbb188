"""Manifests of networks, and of jobs that ask for a place in them."""

import berth
from berth.model.topology import CLIQUE
from tests.support.kueue_objects import GPU, VERSION, gpu_template
from tests.support.manifests import manifest
from tests.support.objects import node

BLOCK, RACK, HOST = "example.com/block", "example.com/rack", "kubernetes.io/hostname"
KAI_VERSION, VOLCANO_VERSION = "kai.scheduler/v1alpha1", "topology.volcano.sh/v1alpha1"


def racks(gpus=1, labels=None, **sizes):
    """`b1r2=3` gives the nodes b1-r2-0 to b1-r2-2. Blocks share the names of their racks."""
    return [
        node(
            name := f"{rack[:2]}-{rack[2:]}-{number}",
            resources={GPU: str(gpus)},
            labels={BLOCK: rack[:2], RACK: rack[2:], HOST: name, "model": "h100", **(labels or {})},
        )
        for rack, size in sizes.items()
        for number in range(size)
    ]


def topology(*levels, version=VERSION, name="default"):
    levels = [
        {"nodeLabel": it} if isinstance(it, str) else it for it in levels or (BLOCK, RACK, HOST)
    ]
    return manifest(version, "Topology", name, spec={"levels": levels})


def hyper_node(name, tier, *members, **spec):
    """A member is a type and a selector."""
    members = [{"type": type_, "selector": selector} for type_, selector in members]
    return manifest(
        VOLCANO_VERSION, "HyperNode", name, spec={"tier": tier, "members": members, **spec}
    )


def hyper_nodes(nodes):
    """A tier for the racks of `racks`, and one for its blocks."""
    names = sorted({each["metadata"]["name"][:5] for each in nodes})
    leaves = [
        hyper_node(it, 1, ("Node", {"regexMatch": {"pattern": f"^{it}-"}}), tierName="rack")
        for it in names
    ]
    return leaves + [
        hyper_node(
            block,
            2,
            *(("HyperNode", {"exactMatch": {"name": it}}) for it in names if it[:2] == block),
            tierName="block",
        )
        for block in sorted({it[:2] for it in names})
    ]


def annotated_template(annotations=None, labels=None, gpus=1, **spec):
    return gpu_template(gpus, {"annotations": annotations or {}, "labels": labels or {}}, **spec)


def job_spec(pods, annotations=None, labels=None, mode="Indexed", **spec):
    template = annotated_template(annotations, labels, **spec)
    return {"parallelism": pods, "completions": pods, "completionMode": mode, "template": template}


def indexed_job(pods, annotations=None, labels=None, name="t", metadata=None, **spec):
    return manifest(
        "batch/v1", "Job", name, metadata, spec=job_spec(pods, annotations, labels, **spec)
    )


def racks_of(*objects, **options):
    """By pod: its block and rack, or its state if it has no node."""
    pods = berth.plan(objects, **options).pods
    return {each.name: each.node[:5] if each.node else each.state for each in pods}


def kueue(slices=None, group=None, **modes):
    """The annotations of a pod template. `slices` is a level and a size."""
    asked = {f"podset-{mode}-topology": value for mode, value in modes.items()}
    if slices:
        asked |= {"podset-slice-required-topology": slices[0], "podset-slice-size": str(slices[1])}
    if group:
        asked["podset-group-name"] = group
    return {f"kueue.x-k8s.io/{key}": value for key, value in asked.items()}


def compute_domain(template):
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": template}}}
    return manifest("resource.nvidia.com/v1beta1", "ComputeDomain", "domain", spec=spec)


def nvlink(**cliques):
    """Nodes with the channel that NVIDIA's driver publishes. `x` are in no clique."""
    driver, dra = "compute-domain.nvidia.com", "resource.k8s.io/v1"
    yield manifest(dra, "DeviceClass", "compute-domain-default-channel.nvidia.com", spec={})
    for clique, size in cliques.items():
        for name in (f"{clique}-{number}" for number in range(size)):
            labels = {} if clique == "x" else {CLIQUE: clique}
            yield node(name, resources={GPU: "1"}, labels=labels)
            pool, devices = {"name": name, "resourceSliceCount": 1}, [{"name": "channel-0"}]
            fields = {"driver": driver, "nodeName": name, "pool": pool, "devices": devices}
            yield manifest(dra, "ResourceSlice", name, spec=fields)
