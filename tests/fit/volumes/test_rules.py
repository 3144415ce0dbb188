"""Where a pod's volumes let it go, and what it is given."""

import json

import pytest

import berth
from berth.formats.documents import read
from berth.formats.errors import InputError
from berth.formats.files.inventory import Inventory
from berth.formats.objects.abridge import abridge
from tests.support import storage as s
from tests.support.objects import node, pod

NODES = [node("n1", labels={s.ZONE: "a"}), node("n2", labels={s.ZONE: "b"}), node("n3")]
ALL = ["n1", "n2", "n3"]
LOCAL, FAST = s.storage_class(), s.storage_class("fast", s.DRIVER)
COUNTED = [FAST, s.driver(reports_capacity=True)]
ONE_POD = "ReadWriteOncePod"
IN_B = [{"matchLabelExpressions": [{"key": s.ZONE, "values": ["b"]}]}]
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"


def new(name, size="10Gi", on=None, **spec):
    marks = {"annotations": {s.SELECTED: on}} if on else None
    return s.claim(name, size, marks, of="fast", **spec)


def limited(count):
    return [s.csi_node(name, count) for name in ALL]


def plan(*objects, **options):
    return {each.name: each for each in berth.plan(NODES, objects, **options).pods}


def given(planned):
    return planned.node, {each["claim"]: each["volume"] for each in planned.volumes}


def codes(judged):
    return {reason.code for reason in judged.reasons}


# What the pod with the claim "a" finds, where it fits, and why not elsewhere.
CASES = {
    "no claim": ([], [], "VolumeClaimMissing"),
    "a claim being deleted": (
        s.bound("a", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
        [],
        "VolumeClaimUnusable",
    ),
    "a lost claim": ([s.bound("a")[1] | {"status": {"phase": "Lost"}}], [], "VolumeMissing"),
    "a bound claim without its volume": (s.bound("a")[1:], [], "VolumeMissing"),
    "no class": ([s.claim("a")], [], "StorageClassMissing"),
    "no default class": ([LOCAL, s.claim("a", of=None)], [], "VolumeClaimUnbound"),
    "an immediate class": (
        [s.storage_class(waits=False), s.claim("a"), s.volume("v")],
        [],
        "VolumeClaimUnbound",
    ),
    "a volume's name alone": (
        [LOCAL, s.volume("v"), s.claim("a", volumeName="v")],
        [],
        "VolumeClaimUnbound",
    ),
    "bound anywhere": (s.bound("a"), ALL, None),
    "bound to a node": (s.bound("a", on="n2"), ["n2"], "VolumeNodeAffinity"),
    "a zone, or no zone label": (s.bound("a", labels={s.ZONE: "b"}), ["n2", "n3"], "VolumeZone"),
    "two zones": (s.bound("a", labels={s.ZONE: "a__b"}), ALL, None),
    "a beta zone": (s.bound("a", labels={BETA_ZONE: "a"}), ["n1", "n3"], "VolumeZone"),
    "a free local volume": (
        [LOCAL, s.claim("a"), s.volume("v", on="n3")],
        ["n3"],
        "NoMatchingVolume",
    ),
    "the default class": (
        [s.storage_class(default=True), s.claim("a", of=None), s.volume("v")],
        ALL,
        None,
    ),
    "volumes that do not suit": (
        [
            LOCAL,
            s.claim("a", selector={"matchLabels": {"ssd": "yes"}}),
            s.volume("unlabelled"),
            *(
                s.volume(name, labels={"ssd": "yes"}, **fields)
                for name, fields in {
                    "small": {"size": "9Gi"},
                    "other-class": {"of": "other"},
                    "read-only": {"mode": "ReadOnlyMany"},
                    "block": {"volumeMode": "Block"},
                    "reserved": {"claimRef": {"namespace": "default", "name": "b"}},
                    "a-namesakes": {"claimRef": {"namespace": "default", "name": "a", "uid": "x"}},
                }.items()
            ),
            s.volume("released", labels={"ssd": "yes"}) | {"status": {"phase": "Released"}},
        ],
        [],
        "NoMatchingVolume",
    ),
    "a reserved volume wins": (
        [
            LOCAL,
            s.claim("a"),
            s.volume("free"),
            s.volume("mine", "1Ti", "n2", claimRef={"namespace": "default", "name": "a"}),
        ],
        ["n2"],
        "VolumeNodeAffinity",
    ),
    "a provisioner": ([FAST, new("a")], ALL, None),
    "allowed topologies": (
        [FAST | {"allowedTopologies": IN_B}, new("a")],
        ["n2"],
        "VolumeTopology",
    ),
    "a selected node": ([FAST, new("a", on="n3")], ["n3"], "VolumeNodeAffinity"),
    "capacity that is not reported": ([FAST, s.driver(), new("a"), s.pool("p", "1Gi")], ALL, None),
    "capacity by node": (
        [*COUNTED, new("a"), s.pool("p1", "9Gi", "n1"), s.pool("p2", "10Gi", "n2")],
        ["n2"],
        "StorageCapacity",
    ),
    "the largest volume outranks capacity": (
        [*COUNTED, new("a"), s.pool("p", "1Ti", maximumVolumeSize="9Gi")],
        [],
        "StorageCapacity",
    ),
    "a pool without topology": (
        [*COUNTED, new("a"), s.pool("p", "1Ti", nodeTopology=None)],
        [],
        "StorageCapacity",
    ),
    "capacity that another claim is taking": (
        [*COUNTED, new("a", "60Gi"), new("b", "60Gi", on="n1"), s.pool("p", "100Gi")],
        [],
        "StorageCapacity",
    ),
    "a node at its limit": (
        [*limited(1), *s.bound("a"), *s.bound("b"), s.user("old", "b", nodeName="n1")],
        ["n2", "n3"],
        "VolumeLimit",
    ),
    "a disk that is there already": (
        [*limited(1), *s.bound("a"), s.user("old", "a", nodeName="n1")],
        ALL,
        None,
    ),
    "two volumes with one handle": (
        [
            *limited(1),
            *s.bound("a"),
            *s.bound("b", csi={"driver": s.DRIVER, "volumeHandle": "pv-a"}),
            s.user("old", "b", nodeName="n1"),
        ],
        ALL,
        None,
    ),
    "a new volume counts by its provisioner": (
        [FAST, new("a"), s.csi_node("n1", 0)],
        ["n2", "n3"],
        "VolumeLimit",
    ),
    "a disk that is still detaching": (
        [*limited(1), *s.bound("a"), *s.bound("b"), s.attachment("pv-b", "n2")],
        ["n1", "n3"],
        "VolumesDetaching",
    ),
    "a driver that is yet to register": (
        [s.driver(), *s.bound("a"), s.csi_node("n1", registered=False)],
        ["n2", "n3"],
        "VolumeDriverMissing",
    ),
    "a driver that nothing expects": (
        [*s.bound("a"), s.csi_node("n1", registered=False)],
        ALL,
        None,
    ),
    "a claim for one pod": (
        [*s.bound("a", ONE_POD), s.user("old", "a", nodeName="n1")],
        [],
        "VolumeInUse",
    ),
}


@pytest.mark.parametrize(("objects", "fits", "code"), CASES.values(), ids=CASES)
def test_where_a_claim_lets_a_pod_go(objects, fits, code):
    [judged] = berth.explain(NODES, objects, s.user("p", "a")).pods
    assert (list(judged.fits), codes(judged)) == (fits, {code} - {None})
    assert (plan(objects, s.user("p", "a"))["p"].node in fits) == bool(fits)


@pytest.mark.parametrize("objects", [case[0] for case in CASES.values()], ids=CASES)
def test_a_snapshot_keeps_all_that_counts(objects):
    entries = Inventory(read([*NODES, *objects])).entries.values()
    saved = [
        {"apiVersion": it.document.api_version, "kind": it.key.kind, **abridge(it.object)}
        for it in entries
    ]
    whole = berth.explain(NODES, objects, s.user("p", "a"))
    assert berth.explain(saved, s.user("p", "a")).pods == whole.pods


def test_the_smallest_claim_takes_the_smallest_volume_and_none_is_taken_twice():
    volumes = [s.volume(f"v{size}", f"{size}Gi", "n2") for size in (50, 20, 10)]
    claims = [s.claim("big", "10Gi"), s.claim("small", "5Gi"), s.claim("c"), s.claim("d")]
    pods = s.user("p", "big", "small"), s.user("q", "c"), s.user("r", "d")
    planned = plan(LOCAL, volumes, claims, pods)
    assert given(planned["p"]) == ("n2", {"big": "v20", "small": "v10"})
    assert json.loads(planned["q"].to_json())["volumes"] == [{"claim": "c", "volume": "v50"}]
    assert '"d"' in planned["r"].reasons[0].message


@pytest.mark.parametrize(
    "objects", [[FAST, new("a")], [LOCAL, s.claim("a"), s.volume("v", on="n2")]]
)
def test_pods_that_share_an_unbound_claim_share_its_place(objects):
    planned = plan(objects, s.user("p", "a"), s.user("q", "a"))
    assert given(planned["p"]) == given(planned["q"])
    assert planned["q"].state == "placed"


def test_a_gang_spreads_around_a_new_volume_that_many_nodes_can_write():
    members = [s.in_gang(s.user(name, "a", cpu="8"), 3, "8") for name in "pqr"]
    planned = plan(FAST, new("a", mode="ReadWriteMany"), members)
    assert sorted(each.node for each in planned.values()) == ALL


@pytest.mark.parametrize(
    ("pods", "placed"),
    [
        ([s.user("p", "a", "b")], 0),
        ([s.user("p", "a"), s.user("q", "b")], 1),
        ([s.in_gang(s.user("p", "a"), 2), s.in_gang(s.user("q", "b"), 2)], 0),
    ],
)
def test_capacity_is_summed_over_a_pod_and_its_gang(pods, placed):
    planned = plan(COUNTED, s.pool("p", "100Gi"), new("a", "60Gi"), new("b", "60Gi"), pods)
    assert sum(each.state == "placed" for each in planned.values()) == placed


def test_a_stateful_set_keeps_the_claims_that_it_has_and_plans_the_rest():
    templates = [{"metadata": {"name": "data"}, "spec": s.claim_spec()}]
    spec = {
        "replicas": 3,
        "template": {"spec": pod("x")["spec"]},
        "volumeClaimTemplates": templates,
    }
    db = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}
    planned = plan(LOCAL, s.bound("data-db-0", on="n3"), s.volume("free", on="n1"), db)
    assert [given(each) for each in planned.values()] == [
        ("n3", {"data-db-0": "pv-data-db-0"}),
        ("n1", {"data-db-1": "free"}),
        (None, {}),
    ]


def test_an_ephemeral_volume_is_planned_from_its_template_and_counts_in_headroom():
    objects = [NODES, COUNTED, s.pool("p", "35Gi", "n2"), s.scratcher("p", of="fast")]
    planned = berth.plan(objects, headroom=True)
    assert given(planned.pods[0]) == ("n2", {"p-tmp": None})
    assert planned.workloads[0].headroom.copies == 2


def test_an_ephemeral_volume_never_takes_over_a_namesake():
    assert codes(plan(s.bound("p-tmp"), s.scratcher("p"))["p"]) == {"VolumeClaimUnusable"}


@pytest.mark.parametrize(
    "objects",
    [
        [*s.bound("a", ONE_POD), s.user("old", "a", nodeName="n2")],
        [
            *limited(1),
            *s.bound("a", on="n2"),
            *s.bound("b"),
            s.attachment("pv-b", "n2"),
            s.user("old", "b", nodeName="n2"),
        ],
    ],
)
def test_a_preemptor_evicts_only_the_pod_that_has_what_it_needs(objects):
    bystanders = [pod(f"on-{name}", nodeName=name) for name in ALL]
    planned = plan(objects, bystanders, s.user("p", "a", priority=10))["p"]
    assert (planned.state, planned.evicts) == ("placed", ("default/old",))


def test_a_drain_strands_a_local_volume_and_makes_an_ephemeral_one_anew():
    temporary = s.scratcher("tmp", of="fast", nodeName="n1", priority=0)
    temporary["metadata"]["uid"] = "u"
    owner = {"kind": "Pod", "name": "tmp", "uid": "u", "controller": True}
    made = s.bound("tmp-tmp", on="n1", metadata={"ownerReferences": [owner]})
    made[0]["spec"]["claimRef"]["uid"] = "that of the old claim"
    local = [s.bound("a", on="n1"), s.user("db", "a", nodeName="n1")]
    planned = plan(FAST, made, temporary, local, drain="n1")
    assert "VolumeNodeAffinity" in codes(planned["db"])
    assert planned["tmp"].state == "placed"


def test_an_added_node_has_pools_and_limits_of_its_own():
    pods = [s.scratcher(name, "1Gi", "fast") for name in "pqrst"]
    objects = [COUNTED, s.pool("p", "3Gi", "n1"), s.csi_node("n1", 2), pods]
    nodes = [each.node for each in plan(objects, add_nodes=1, like="n1").values()]
    assert sorted(nodes, key=str) == [None, "n1", "n1", "n1-new-1", "n1-new-1"]


def test_explain_names_a_claim_that_is_not_bound_yet():
    [judged] = berth.explain(NODES, FAST, new("a", on="n2"), s.user("p", "a")).pods
    assert [note.message for note in judged.notes] == [
        'it waits for the volume claim "a" to be provisioned for n2'
    ]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (s.claim("a", "10 GB"), "not a quantity"),
        (s.volume("v", "-1Gi"), "negative"),
        (s.pool("p", "lots"), "not a quantity"),
        (s.claim("a", mode="RWO"), "ReadWriteOnce, ReadOnlyMany"),
        (LOCAL | {"volumeBindingMode": "Later"}, "WaitForFirstConsumer"),
    ],
)
def test_bad_input_is_named(written, cause):
    with pytest.raises(InputError, match=cause):
        berth.plan(NODES, written)
