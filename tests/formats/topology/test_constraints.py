"""What each system's manifests ask of the network, judged by where their pods go."""

import hashlib
import json
from collections import Counter

import pytest

import berth
from berth.model.topology import CLIQUE
from tests.support.manifests import bare_pod, container, dumped, manifest, workload
from tests.support.objects import node
from tests.support.topologies import (
    BLOCK,
    GPU,
    HOST,
    KAI_VERSION,
    RACK,
    annotated_template,
    compute_domain,
    hyper_nodes,
    indexed_job,
    job_spec,
    kueue,
    nvlink,
    racks,
    racks_of,
    topology,
)

KAI = "kai.scheduler/"
JOBSET, LWS = "jobset.x-k8s.io/v1alpha2", "leaderworkerset.x-k8s.io/v1"
KAI_TREE = topology(
    BLOCK, {"nodeLabel": RACK, "alias": "rack"}, HOST, version=KAI_VERSION, name="tree"
)
UNLIMITED = {each: {"quota": -1, "limit": -1} for each in ("gpu", "cpu", "memory")}
KAI_QUEUE = manifest("scheduling.run.ai/v2", "Queue", "q", spec={"resources": UNLIMITED})


def spread(*objects):
    """How many pods each rack gets, or each state has."""
    return dict(Counter(racks_of(*objects).values()))


def member(name, labels=None, annotations=None, **spec):
    metadata = {"labels": labels or {}, "annotations": annotations or {}}
    return bare_pod(name, metadata, containers=[container(limits={GPU: 1})], **spec)


def refusal(*objects):
    first = berth.plan(objects).pods[0]
    return first.state, first.reasons[0].message


def training(master, worker, workers, metadata=None):
    specs = {
        "Master": {"template": annotated_template(master)},
        "Worker": {"replicas": workers, "template": annotated_template(worker)},
    }
    return workload("kubeflow.org/v1", "PyTorchJob", "t", metadata, pytorchReplicaSpecs=specs)


def test_racks_of_one_name_are_two_only_in_a_topology():
    objects = *racks(b1r1=1, b2r1=1), indexed_job(2, kueue(required=RACK))
    assert spread(*objects, topology()) == {"waiting": 2}
    assert spread(*objects) == {"b1-r1": 1, "b2-r1": 1}


def test_a_preferred_rack_climbs_to_a_block():
    nodes = racks(b1r1=1, b2r2=1, b3r3=1, b3r4=1)
    found = spread(*nodes, topology(), indexed_job(2, kueue(preferred=RACK)))
    assert found == {"b3-r3": 1, "b3-r4": 1}


@pytest.mark.parametrize("mode", ["Indexed", "NonIndexed"])
def test_slices_stay_whole(mode):
    job = indexed_job(4, kueue(required=BLOCK, slices=(RACK, 2)), mode=mode)
    assert spread(*racks(b1r1=1, b1r2=1, b1r3=1, b1r4=1), topology(), job) == {"waiting": 4}
    found = list(racks_of(*racks(b1r1=3, b1r2=1, b1r3=2), topology(), job).values())
    assert found[0] == found[1] != found[2] == found[3]


def test_layers_of_slices_nest():
    layers = json.dumps([{"topology": BLOCK, "size": 4}, {"topology": RACK, "size": 2}])
    job = indexed_job(8, {"kueue.x-k8s.io/podset-slice-required-topology-constraints": layers})
    assert spread(*racks(b1r1=3, b1r2=3, b2r1=3, b2r2=1), topology(), job) == {"waiting": 8}
    found = spread(*racks(b1r1=3, b1r2=3, b2r1=4, b2r2=1), topology(), job)
    assert found == {"b1-r1": 2, "b1-r2": 2, "b2-r1": 4}


def test_slices_cannot_be_judged_once_pods_without_ranks_run():
    job = dumped(indexed_job(4, kueue(slices=(RACK, 2)), mode="NonIndexed"))
    running = dumped(member("t-x", nodeName="b1-r1-0"), job)
    assert spread(*racks(b1r1=4), topology(), job, running) == {"undecided": 3}


def test_a_leader_goes_beside_its_workers():
    apart, together = kueue(required=RACK), kueue(required=RACK, group="g")
    nodes = *racks(b1r1=2, b1r2=1), topology()
    assert spread(*nodes, training(apart, apart, 2)) == {"b1-r1": 2, "b1-r2": 1}
    assert spread(*nodes, training(together, together, 2)) == {"waiting": 3}


def layers(*pairs):
    text = json.dumps([{"topology": level, "size": size} for level, size in pairs])
    return {"kueue.x-k8s.io/podset-slice-required-topology-constraints": text}


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        (kueue(required=RACK, preferred=BLOCK), "exclude each other"),
        (kueue(unconstrained="yes"), "must be true or false"),
        (kueue(required="a b"), "must be the name of a label"),
        (kueue(slices=(RACK, 0)), "a whole number from 1"),
        (kueue(slices=(RACK, 5)), "a slice of 5 is larger than its pod set of 4"),
        ({"kueue.x-k8s.io/podset-slice-size": "2"}, "must be set together"),
        (kueue(group="g"), "needs a required or a preferred topology"),
        (kueue(required=RACK, group="7"), "must not be a number"),
        (kueue(required=RACK, group="g"), "needs exactly two pod sets, and has 1"),
        (kueue(required=BLOCK, group="g", slices=(RACK, 2)), "cannot have slices"),
        (layers(), "must be a JSON list"),
        (layers((BLOCK, 4), (RACK, 3)), "slices of 3 do not divide those of 4"),
        (layers((RACK, 4), (RACK, 2)), "name the same level"),
        (layers(*((each, 1) for each in "abcd")), "at most 3 layers"),
        (layers((RACK, 2)) | kueue(slices=(RACK, 2)), "excludes"),
    ],
)
def test_what_kueues_webhook_refuses_is_rejected(annotations, cause):
    state, message = refusal(*racks(b1r1=4), indexed_job(4, annotations))
    assert state == "rejected"
    assert cause in message


def test_a_groups_pod_sets_must_agree():
    job = training(kueue(required=RACK, group="g"), kueue(required=BLOCK, group="g"), 2)
    assert "must ask for the same topology" in refusal(*racks(b1r1=4), job)[1]


def volcano_job(replicas, network=None, **partitions):
    task = {"name": "w", "replicas": replicas, "template": annotated_template()}
    task |= {"partitionPolicy": partitions} if partitions else {}
    return workload("batch.volcano.sh/v1alpha1", "Job", "t", tasks=[task], networkTopology=network)


SPLIT = racks(b1r1=1, b1r2=1, b2r1=1)
TIERS = *SPLIT, *hyper_nodes(SPLIT)
ONE_BLOCK = {"b1-r1": 1, "b1-r2": 1}


@pytest.mark.parametrize(
    ("pods", "network", "found"),
    [
        (2, {"mode": "hard", "highestTierAllowed": 1}, {"waiting": 2}),
        (2, {"highestTierName": "rack"}, {"waiting": 2}),
        (2, {"highestTierName": "block"}, ONE_BLOCK),
        (2, {"highestTierName": "hall"}, {"waiting": 2}),
        (2, {"mode": "soft", "highestTierAllowed": 1}, ONE_BLOCK),
        (2, {"mode": "hard"}, ONE_BLOCK),
        (3, {"highestTierAllowed": 2}, {"waiting": 3}),
        (3, {"highestTierAllowed": 3}, ONE_BLOCK | {"b2-r1": 1}),
        (2, {"highestTierAllowed": 2, "highestTierName": "block"}, {"rejected": 2}),
    ],
)
def test_a_volcano_job_stays_within_its_tier(pods, network, found):
    assert spread(*TIERS, volcano_job(pods, network)) == found


def test_each_partition_has_a_domain():
    policy = {
        "totalPartitions": 2,
        "partitionSize": 2,
        "networkTopology": {"highestTierAllowed": 1},
    }
    for sizes, found in (
        ({"b1r1": 3, "b1r2": 1}, {"waiting": 4}),
        ({"b1r1": 3, "b1r2": 2}, {"b1-r1": 2, "b1-r2": 2}),
    ):
        nodes = racks(**sizes)
        assert spread(*nodes, *hyper_nodes(nodes), volcano_job(4, **policy)) == found
    assert "totalPartitions times its partitionSize" in refusal(volcano_job(5, **policy))[1]


def test_volcanos_annotation_makes_no_gang_but_keeps_pods_together():
    hard = {"volcano.sh/network-topology-highest-tier": "1"}
    assert sorted(spread(*TIERS, indexed_job(2, hard)).values()) == [1, 1]
    assert spread(*TIERS, indexed_job(2, hard))["waiting"] == 1
    nodes = racks(b1r1=1, b1r2=3, b2r1=2)
    assert spread(*nodes, *hyper_nodes(nodes), indexed_job(3, hard)) == {"b1-r2": 3}


def test_bound_members_fix_the_domains_of_a_pod_groups_subgroups():
    nodes = racks(b1r1=2, b1r2=2, b2r1=4)
    policy = {"name": "s", "matchLabelKeys": ["s"], "networkTopology": {"highestTierAllowed": 1}}
    group = workload(
        "scheduling.volcano.sh/v1beta1",
        "PodGroup",
        "g",
        minMember=4,
        networkTopology={"highestTierAllowed": 2},
        subGroupPolicy=[policy],
    )
    named = {"scheduling.k8s.io/group-name": "g"}
    pods = [member(f"p{n}", {"s": "ab"[n // 2]}, named) for n in range(4)]
    pods[0]["spec"]["nodeName"] = "b1-r2-0"
    found = racks_of(*nodes, *hyper_nodes(nodes), group, *pods)
    assert found == {"p1": "b1-r2", "p2": "b1-r1", "p3": "b1-r1"}


def test_kubernetes_own_pod_group_takes_one_domain():
    def group(key):
        policy, keys = {"gang": {"minCount": 2}}, {"topology": [{"key": key}]}
        fields = {"schedulingPolicy": policy, "schedulingConstraints": keys}
        return workload("scheduling.k8s.io/v1alpha2", "PodGroup", "g", **fields)

    pods = [member(f"p{n}", schedulingGroup={"podGroupName": "g"}) for n in range(2)]
    assert spread(*SPLIT, group(BLOCK), *pods) == ONE_BLOCK
    assert spread(*SPLIT, group(HOST), *pods) == {"waiting": 2}


def placement(required=None, preferred=None, prefix="", name="tree"):
    levels = {"required": required, "preferred": preferred}
    asked = {f"{KAI}{prefix}topology-{k}-placement": v for k, v in levels.items() if v}
    return asked | ({KAI + "topology": name} if name else {})


def test_kai_reads_a_workloads_annotations():
    def job(**asked):
        return indexed_job(2, metadata={"annotations": placement(**asked)})

    nodes = racks(b1r1=1, b1r2=1, b2r1=1, b2r2=2)
    assert spread(*nodes, KAI_TREE, job(required="rack")) == {"b2-r2": 2}
    assert spread(*nodes, KAI_TREE, job(required=BLOCK, preferred="rack")) == {"b2-r2": 2}
    assert spread(*SPLIT, KAI_TREE, job(required="rack"))["waiting"] == 1
    reasons = berth.plan(SPLIT, job(required=RACK)).pods[0].reasons
    assert 'the Topology "tree", which does not exist' in reasons[-1].message
    plan = berth.plan(SPLIT, KAI_TREE, job(required=RACK, name=None))
    assert plan.complete
    assert "is ignored without kai.scheduler/topology" in plan.warnings[0]


def test_kais_segments_divide_the_workers():
    segments = placement("rack", prefix="segment-", name=None) | {KAI + "segment-size": "2"}
    labels = {KAI + "queue": "q"}
    job = training({}, segments, 4, {"annotations": placement(BLOCK), "labels": labels})
    assert spread(*racks(b1r1=3, b1r2=1, b1r3=1, b2r1=2), KAI_TREE, KAI_QUEUE, job) == {
        "waiting": 5
    }
    found = racks_of(*racks(b1r1=3, b1r2=2, b2r1=4), KAI_TREE, KAI_QUEUE, job)
    assert found["t-worker-0"] == found["t-worker-1"] != found["t-worker-2"] == found["t-worker-3"]
    assert found["t-master-0"] == "b1-r1"


def test_kais_subgroups_nest():
    def within(level):
        return {"topologyConstraint": {"topology": "tree", "requiredTopologyLevel": level}}

    leaves = [{"name": it, "parent": "all", "minMember": 2, **within("rack")} for it in "ab"]

    def found(nodes, **parent):
        subgroups = [{"name": "all", **within(BLOCK), **parent}, *leaves]
        group = workload("scheduling.run.ai/v2alpha2", "PodGroup", "g", subGroups=subgroups)
        pods = [
            member(f"p{n}", {KAI + "subgroup-name": "ab"[n % 2]}, {"pod-group-name": "g"})
            for n in range(4)
        ]
        return list(racks_of(*nodes, KAI_TREE, group, *pods).values())

    assert found(racks(b1r1=2, b2r1=2)) == found(racks(b1r1=3, b1r2=1)) == ["waiting"] * 4
    first, second, *rest = found(racks(b1r1=2, b2r1=2, b2r2=2))
    assert ({first, second}, rest) == ({"b2-r1", "b2-r2"}, [first, second])
    assert found(racks(b1r1=4), parent="a") == ["undecided"] * 4


def jobset(jobs, pods, annotations, name="t", of_jobs=None):
    template = {"metadata": {"annotations": of_jobs or {}}, "spec": job_spec(pods)}
    replicated = [{"name": "w", "replicas": jobs, "template": template}]
    return workload(JOBSET, "JobSet", name, {"annotations": annotations}, replicatedJobs=replicated)


EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}


def test_kai_places_a_jobset_and_each_of_its_jobs():
    written = jobset(2, 2, placement(BLOCK), of_jobs=placement("rack"))
    written["metadata"]["labels"] = {KAI + "queue": "q"}
    found = spread(*racks(b1r1=2, b2r1=3, b2r2=2), KAI_TREE, KAI_QUEUE, written)
    assert found == {"b2-r1": 2, "b2-r2": 2}


@pytest.mark.parametrize("place", ["annotations", "of_jobs"])
def test_each_job_of_a_jobset_has_a_domain_to_itself(place):
    written = jobset(3, 2, **{"annotations": {}, place: EXCLUSIVE})
    found = spread(*racks(b1r1=5, b1r2=1, b1r3=2), written)
    assert found == {"b1-r1": 2, "b1-r3": 2, "waiting": 2}


def test_another_jobset_stays_out_of_it_but_a_plain_pod_does_not():
    others = jobset(1, 1, {}, name="other"), member("plain")
    found = racks_of(*racks(b1r1=4), jobset(1, 2, EXCLUSIVE), *others)
    assert (found["other-w-0-0"], found["plain"]) == ("waiting", "b1-r1")


@pytest.mark.parametrize("priority", [-1, 1])
def test_nor_does_a_jobset_of_another_priority(priority):
    other = jobset(1, 1, {}, name="other")
    [job] = other["spec"]["replicatedJobs"]
    job["template"]["spec"]["template"]["spec"]["priorityClassName"] = "other"
    class_ = manifest("scheduling.k8s.io/v1", "PriorityClass", "other", value=priority)
    assert spread(*racks(b1r1=4), class_, jobset(1, 2, EXCLUSIVE), other) == {"b1-r1": 3}


def test_jobsets_node_selector_strategy_needs_labelled_nodes():
    prefix = "alpha.jobset.sigs.k8s.io/"
    own = racks(labels={prefix + "namespaced-job": "default_t-w-0"}, b2r1=2)
    written = jobset(2, 2, EXCLUSIVE | {prefix + "node-selector": "true"})
    assert spread(*racks(b1r1=4), *own, written) == {"b2-r1": 2, "waiting": 2}


def leader_worker_set(size, replicas=1, policy=None, **levels):
    marks = {
        f"leaderworkerset.sigs.k8s.io/{k}-topology".replace("_", "-"): v for k, v in levels.items()
    }
    group = {"size": size, "workerTemplate": annotated_template(), "subGroupPolicy": policy}
    fields = {"replicas": replicas, "leaderWorkerTemplate": group}
    return workload(LWS, "LeaderWorkerSet", "t", {"annotations": marks}, **fields)


def test_each_group_of_a_leader_worker_set_has_a_domain_to_itself():
    found = spread(*racks(b1r1=1, b1r2=6), leader_worker_set(3, 2, exclusive=RACK))
    assert found == {"b1-r2": 3, "waiting": 3}


@pytest.mark.parametrize(
    ("size", "kind", "together"),
    [(4, None, "01 23"), (5, None, "012 34"), (5, "LeaderExcluded", "12 34")],
)
def test_so_has_each_subgroup(size, kind, together):
    policy = {"subGroupSize": 2, "subGroupPolicyType": kind}
    written = leader_worker_set(size, policy=policy, exclusive=BLOCK, subgroup_exclusive=RACK)
    found = list(racks_of(*racks(b1r1=8, b2r2=4, b2r3=4), written).values())
    homes = [{found[int(worker)] for worker in subgroup} for subgroup in together.split()]
    assert sorted(map(sorted, homes)) == [["b2-r2"], ["b2-r3"]]


def test_workers_join_a_leader_that_runs():
    written, prefix = dumped(leader_worker_set(3, exclusive=RACK)), "leaderworkerset.sigs.k8s.io/"
    labels = {"name": "t", "group-index": "0", "worker-index": "0"}
    labels["group-key"] = hashlib.sha1(b"default/t-0").hexdigest()
    labels = {prefix + key: value for key, value in labels.items()}
    leader = dumped(member("t-0", labels, nodeName="b1-r2-0"), written)
    assert spread(*racks(b1r1=2, b1r2=5), written, leader) == {"b1-r2": 2}


def test_subgroups_must_divide_their_group():
    written = leader_worker_set(5, policy={"subGroupSize": 3})
    assert refusal(*racks(b1r1=8), written)[0] == "rejected"


CHANNEL = {"resourceClaims": [{"name": "imex", "resourceClaimTemplateName": "channel"}]}


def cliques_of(*objects):
    return Counter(it.node[0] if it.node else it.state for it in berth.plan(objects).pods)


def test_the_pods_of_a_compute_domain_share_a_clique():
    cluster = *nvlink(a=1, b=3, x=4), compute_domain("channel")
    assert cliques_of(*cluster, indexed_job(3, **CHANNEL)) == {"b": 3}
    jobs = indexed_job(2, **CHANNEL), indexed_job(2, name="u", **CHANNEL)
    assert cliques_of(*cluster, *jobs) == {"b": 3, "waiting": 1}
    assert cliques_of(*cluster[:-1], indexed_job(1, **CHANNEL)) == {"waiting": 1}


def test_unless_they_say_themselves_how_they_share_cliques():
    job = indexed_job(4, kueue(slices=(CLIQUE, 2)), **CHANNEL)
    assert cliques_of(*nvlink(a=2, b=3), compute_domain("channel"), job) == {"a": 2, "b": 2}


def test_a_compute_domain_without_a_template_is_named():
    [warning] = berth.plan(node("n"), compute_domain(None)).warnings
    assert "has no channel.resourceClaimTemplate.name" in warning
