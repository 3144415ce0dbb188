"""`--compaction` on files, for each kind of thing that a pod can hold."""

import json

import pytest

import berth
from berth.offline import planning
from berth.queues.states import Stage
from tests.support import claims, machines, shares, storage, tiny
from tests.support.command import run
from tests.support.manifests import dumped, manifest, workload
from tests.support.objects import node, pod

GPU, MOVABLE = "nvidia.com/gpu", {"berth/movable": "true"}
NODES = [node(name, cpu="64", resources={GPU: "8"}) for name in "ab"]
BIG = pod("big", resources={GPU: 8})


def owned(written, annotations=MOVABLE, kind="StatefulSet"):
    metadata = written["metadata"]
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": metadata["name"], "controller": True}
    notes = (metadata.get("annotations") or {}) | annotations
    return written | {"metadata": metadata | {"ownerReferences": [owner], "annotations": notes}}


def on(name, where, gpus=2, annotations=MOVABLE, **spec):
    return owned(pod(name, resources={GPU: gpus}, nodeName=where, **spec), annotations)


def moved(*objects, **options):
    plan = berth.plan(*objects, **{"compaction": "on"} | options)
    assert plan.complete == bool(plan.moves) or "drain" in options
    return [(it.name, it.to_node) for each in plan.compactions for it in each.moves]


def test_a_plan_for_each_mode_in_order():
    given = {
        "kind": "List",
        "apiVersion": "v1",
        "items": [*NODES, on("p", "a"), on("q", "b", 3), BIG],
    }
    result = run("plan", "-", "--compaction", "off,report,on", "-o", "json", given=given)
    runs = json.loads(result.stdout)["runs"]
    assert [(it["moves"], it["pods"][0]["state"]) for it in runs] == [
        (0, "waiting"),
        (0, "waiting"),
        (1, "placed"),
    ]
    assert runs[1]["pods"][0]["reasons"][-1]["code"] == "WouldFitAfterMoves"
    assert runs[1]["compactions"] == runs[2]["compactions"] != runs[0]["compactions"]
    text = run("plan", "-", "--compaction", "on", given=given).stdout
    assert "default/big fits on a after 1 move:\n  default/p: a -> b\nMoved 1 pod." in text


@pytest.mark.parametrize(
    ("annotations", "volume", "moves"),
    [
        ({"karpenter.sh/do-not-disrupt": "true"}, None, False),
        ({"karpenter.sh/do-not-disrupt": "false"}, None, True),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, None, False),
        ({"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}, None, False),
        ({}, {"emptyDir": {}}, False),
        ({}, {"hostPath": {"path": "/data"}}, False),
        ({}, {"emptyDir": {"medium": "Memory"}}, True),
        (
            {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "v"},
            {"emptyDir": {}},
            True,
        ),
    ],
)
def test_what_forbids_a_move(annotations, volume, moves):
    own = on(
        "p", "a", 2, MOVABLE | annotations, volumes=[{"name": "v", **volume}] if volume else []
    )
    assert bool(moved(NODES, own, on("q", "b", 3, {}), BIG)) == moves


def test_a_bad_annotation_is_told():
    [warning] = berth.plan(NODES, on("p", "a", annotations={"berth/notice": "soon"})).warnings
    assert 'berth/notice is ignored: "soon" is not a time such as 90s' in warning


_IGNORED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


@pytest.mark.parametrize(
    ("spec", "moves"),
    [
        ({}, True),
        ({"backoffLimit": 0}, False),
        ({"backoffLimit": 0, "podFailurePolicy": {"rules": [_IGNORED]}}, True),
        ({"podFailurePolicy": {"rules": [{"action": "FailJob"}, _IGNORED]}}, False),
    ],
)
def test_a_jobs_pod_moves_only_if_the_job_would_survive(spec, moves):
    own = pod("p", resources={GPU: 2}, restartPolicy="Never")
    job = dumped(workload("batch/v1", "Job", "j", template={"spec": dict(own["spec"])}, **spec))
    own["spec"]["nodeName"], own["metadata"]["annotations"] = "a", MOVABLE
    assert bool(moved(NODES, job, dumped(own, job), on("q", "b", 3, {}), BIG)) == moves


def test_a_share_moves_to_another_card_of_its_node():
    cards = shares.card_node("n1", shares.card("c0"), shares.card("c1"))
    held = (owned(shares.running(f"s{n}", f"c{n}", 6000 + n)) for n in range(2))
    assert moved(cards, *held, shares.share_pod("big", shares.gpu(16000))) == [("s0", "n1")]


@pytest.mark.parametrize(("users", "moves"), [(["p"], [("p", "n2")]), (["p", "other"], [])])
def test_a_claim_moves_with_its_pod_unless_it_is_shared(users, moves):
    cluster = [claims.device_class(), claims.claim("two", claims.request("r", 2))]
    for name in "n1", "n2":
        cluster += claims.machine(name), claims.resource_slice(claims.gpus(2), name)
    cluster += claims.held("c", "gpu-0", pods=users), claims.held("d", "gpu-0", node="n2", pods="q")
    pods = owned(claims.claimant("p", "c", nodeName="n1")), claims.claimant("q", "d", nodeName="n2")
    assert moved(cluster, *pods, claims.claimant("big", "two")) == moves


@pytest.mark.parametrize(("local_to", "moves"), [(None, [("p", "b")]), ("a", [])])
def test_a_pod_moves_only_where_its_volume_reaches(local_to, moves):
    own = on("p", "a", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    assert moved(NODES, storage.bound("data", on=local_to), own, on("q", "b", 3, {}), BIG) == moves


def test_exclusive_cores_move():
    kubelet = machines.static(policy="single-numa-node", reserved="0")
    nodes = [machines.node(name, machines.machine(1, 1, 8), kubelet, cpu="7") for name in "ab"]
    whole = {"cpu": "2", "memory": "1Gi"}
    pods = [
        owned(pod(name, cpu="2", memory="1Gi", resources=whole, nodeName=name)) for name in "ab"
    ]
    assert (
        len(moved(nodes, pods, pod("big", cpu="7", memory="1Gi", resources=whole | {"cpu": "7"})))
        == 1
    )


def test_a_gang_moves_whole_into_one_rack():
    racks = {"a": "r1", "b": "r1", "c": "r2", "d": "r2", "e": "r3"}
    nodes = [node(it, resources={GPU: "8"}, labels={"rack": rack}) for it, rack in racks.items()]
    notes = MOVABLE | {"kueue.x-k8s.io/podset-required-topology": "rack"}
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    gang = [on(f"g{n}", it, 5, notes, labels=labels) for n, it in enumerate("ab")]
    group = workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", minMember=2)
    others = [on(it, it, 3, {}) for it in "cde"]
    assert sorted(to for _, to in moved(nodes, group, gang, others, BIG)) == ["c", "d"]


def test_moves_for_a_task_group_name_no_placeholder():
    groups = json.dumps([{"name": "w", "minMember": 2, "minResource": {GPU: "8"}}])
    notes = {"yunikorn.apache.org/task-group-name": "w", "yunikorn.apache.org/task-groups": groups}
    first = owned(pod("first", resources={GPU: 8}, labels={"applicationId": "new"}), notes)
    nodes = *NODES, node("c", resources={GPU: "8"})
    plan = berth.plan(nodes, [on(it, it) for it in "abc"], first, compaction="on")
    assert (plan.moves, [[*it.pods] for it in plan.compactions]) == (2, [["first"]])


def test_a_drain_shows_the_same_moves():
    cluster = (
        *NODES,
        node("c", resources={GPU: "8"}),
        on("p", "a"),
        on("q", "a", 6),
        on("r", "b", 5),
    )
    plain = [(each.name, each.node) for each in berth.plan(cluster, drain="a").pods]
    assert moved(cluster, drain="a") == moved(cluster, drain="a", compaction="report") == plain


def test_what_stays_on_a_drained_node_is_told():
    plan = berth.plan(NODES, on("p", "a", annotations={}), drain="a", compaction="on")
    assert plan.warnings == ["on a, these pods may not or cannot move: default/p"]


def test_the_page_of_a_plan_with_moves_is_written(tmp_path):
    given = manifest("v1", "List", items=[*NODES, on("p", "a"), on("q", "b", 3), BIG])
    result = run("plan", "-", "--compaction", "on", "--html", tmp_path / "p.html", given=given)
    assert (result.exit_code, (tmp_path / "p.html").exists()) == (0, True)


def test_the_page_of_a_report_lists_the_moves(tmp_path):
    given = manifest("v1", "List", items=[*NODES, on("p", "a"), on("q", "b", 3), BIG])
    run("plan", "-", "--compaction", "report", "--html", tmp_path / "p.html", given=given)
    assert "WouldFitAfterMoves" in (tmp_path / "p.html").read_text()


@pytest.mark.usefixtures("without_fixes")
def test_on_random_clusters_of_every_ledger_the_job_and_all_moved_pods_get_room(monkeypatch):
    engines, original = [], planning.compactions
    monkeypatch.setattr(planning, "compactions", lambda *it: engines.append(it[0]) or original(*it))
    with_moves = 0
    for seed in range(200):
        items = [
            owned(it) if it["kind"] == "Pod" and it["spec"].get("nodeName") else it
            for it in tiny.documents(tiny.draw(seed))
        ]
        plan = berth.plan(items, compaction="on", preemption="off")
        engines[-1].check()
        if plan.moves:
            with_moves += 1
            again = [it for uid, it in engines[-1].tasks.items() if uid.endswith(" again")]
            assert [it.stage for it in again] == [Stage.ASSUMED] * plan.moves, seed
            assert any(each.state == "placed" for each in plan.pods), seed
    assert with_moves > 10


def test_a_replay_resumes_moved_jobs(tmp_path):
    header = "JobID|User|Account|Submit|Start|End|AllocTRES|State"
    jobs = [(4, 0, 9), (4, 0, 1), (4, 0, 9), (8, 2, 3)]
    rows = (
        f"{n}|u|a|2026-01-01T0{start}:00:00|2026-01-01T0{start}:00:00|2026-01-01T0{end}:00:00"
        f"|gres/gpu={gpus},node=1|COMPLETED"
        for n, (gpus, start, end) in enumerate(jobs, 1)
    )
    (trace := tmp_path / "sacct.txt").write_text("\n".join([header, *rows]))
    result = run("replay", trace, "--nodes", "2x8", "--compaction", "off,on", "-o", "json")
    off, with_moves = json.loads(result.stdout)["runs"]
    assert (off["moves"], off["waits"]["longestSeconds"]) == (0, 7 * 3600)
    assert (with_moves["moves"], with_moves["waits"]["longestSeconds"]) == (1, 0)
    assert with_moves["durationSeconds"] == 9 * 3600 + 120
