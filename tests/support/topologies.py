"""Manifests of networks, and of jobs that ask for a place in them."""

import berth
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
