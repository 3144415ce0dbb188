"""Time limits, start estimates and proposed moves, from manifests to the terminal."""

import pytest

import berth
from berth.formats.files.manifests import load
from tests.support.command import run
from tests.support.objects import node, pod
from tests.support.shares import card, card_node, gpu, running, share_pod


@pytest.mark.parametrize(
    ("deadline", "annotation", "limit"),
    [
        (None, None, None),
        (600, None, 600),
        (None, "90", 90),
        (None, " 1h30m ", 5400),
        (None, "1-00:00:30", 86430),
        (600, "2d", 600),
        (600, "5m", 300),
        (600, "soon", 600),
        (None, "-5m", None),
        (None, "0", None),
    ],
)
def test_the_shorter_limit_counts(deadline, annotation, limit):
    written = pod("p", activeDeadlineSeconds=deadline)
    written["metadata"]["annotations"] = {"berth/time-limit": annotation} if annotation else {}
    [read] = load([written]).pods([])
    assert read.time_limit == limit
    assert bool(read.warnings) == (annotation in ("soon", "-5m", "0"))


def training(**spec):
    status = {"status": {"startTime": "2030-01-01T13:19:30Z"}}
    return node("n1"), pod("train-3", cpu="4", nodeName="n1", **spec) | status, pod("big", cpu="8")


@pytest.mark.parametrize(
    ("limit", "said"),
    [(3600, "by 14:20, after train-3 ends"), (None, "unknown: train-3 has no time limit")],
)
def test_explain_says_when_a_pod_will_start(limit, said):
    assert (
        f"Starts:  {said}"
        in run("explain", "-", given=training(activeDeadlineSeconds=limit)).stdout
    )


def test_a_running_pods_unreadable_limit_is_told():
    cluster, train, big = training()
    train["metadata"]["annotations"] = {"berth/time-limit": "1:30"}
    [warning] = berth.plan(cluster, train, big).warnings
    assert 'berth/time-limit is ignored: "1:30"' in warning


def workload(kind, spec, api="batch/v1"):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": "train"}, "spec": spec}


def job(seconds, **own):
    return {"activeDeadlineSeconds": seconds, "template": {"spec": pod("", **own)["spec"]}}


REPLICATED = [{"name": f"j{each}", "template": {"spec": job(each)}} for each in (60, None, 90)]


@pytest.mark.parametrize(
    ("given", "limits"),
    [
        (workload("Job", job(600) | {"parallelism": 2}), [600, 600]),
        (workload("Job", job(600, activeDeadlineSeconds=60)), [60]),
        (workload("Job", job(60, activeDeadlineSeconds=600)), [60]),
        (workload("CronJob", {"jobTemplate": {"spec": job(600)}}), [600]),
        (
            workload("JobSet", {"replicatedJobs": REPLICATED}, "jobset.x-k8s.io/v1alpha2"),
            [60, None, 90],
        ),
    ],
)
def test_a_jobs_deadline_limits_the_pods_that_it_makes(given, limits):
    assert [each.time_limit for each in load([given]).pods([])] == limits


@pytest.mark.parametrize(("own", "by"), [(None, "14:00"), (7200, "14:00"), (600, "13:30")])
def test_a_jobs_deadline_counts_from_the_jobs_start(own, by):
    cluster, train, big = training(activeDeadlineSeconds=own)
    owner = workload("Job", job(3600)) | {"status": {"startTime": "2030-01-01T13:00:00Z"}}
    for each in (owner, train):
        each["metadata"] |= {"uid": each["kind"], "creationTimestamp": "2030-01-01T13:00:00Z"}
    train["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}
    ]
    [waiting] = berth.plan(cluster, owner, train, big).pods
    assert waiting.start.message.startswith(f"by {by}, after train-3 ends")


@pytest.mark.parametrize(
    ("allowed", "moves"), [((), 2), ((1,), 1), ((0,), 0), ((4,), 2), ((4, 4), 0)]
)
def test_compact_keeps_within_budgets(allowed, moves):
    web = {"app": "web"}
    selector = {"matchLabels": web}
    given = [node(name) for name in "abcd"] + [pod("p", cpu="8"), pod("q", cpu="8")]
    given += [pod(name, cpu="2", nodeName=name, labels=web) for name in "abcd"]
    given += [
        workload("PodDisruptionBudget", {"selector": selector, "maxUnavailable": most}, "policy/v1")
        | {"metadata": {"name": f"budget-{number}"}}
        for number, most in enumerate(allowed)
    ]
    assert sum(len(each.moves) for each in berth.plan(given, compact=True).compactions) == moves


def test_a_plan_backfills_around_a_hold():
    pods = pod("long", cpu="2"), pod("short", cpu="2", activeDeadlineSeconds=60)
    big, long, short = berth.plan(training(activeDeadlineSeconds=3600), pods).pods
    assert (big.start.time, big.start.after) == (1893507570, "default/train-3")
    assert ([reason.code for reason in long.reasons], short.node) == (["RoomIsReserved"], "n1")


def test_a_whole_card_waits_for_the_last_share_on_the_card_that_frees_first():
    shares = [("x", "a", 600), ("y", "a", 7200), ("z", "b", 3600)]
    held = [running(name, on, 4000, activeDeadlineSeconds=limit) for name, on, limit in shares]
    [whole] = berth.plan(card_node("n1", card("a"), card("b")), held, share_pod("p", gpu())).pods
    assert whole.start.message == "within 1h, after z ends"


def test_compact_proposes_and_changes_nothing():
    cluster = card_node("n1", card("a")), card_node("n2", card("b"))
    things = (
        *cluster,
        running("x", "a", 4000),
        running("y", "b", 6000, on="n2"),
        share_pod("p", gpu()),
    )
    plan = berth.plan(things, compact=True)
    assert plan.pods == berth.plan(things).pods
    assert plan.compactions[0].moves == (berth.Move("default", "x", "n1", "n2", False),)
    shown = run("plan", "-", "--compact", given=things).stdout
    assert "default/p would fit on n1 after 1 move:\n  default/x: n1 -> n2" in shown
