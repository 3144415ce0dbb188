"""Usage history on a cluster, under the chart's rights."""

import json
import time

import pytest

import berth as library
from berth.formats import usage
from berth.model.usage import DAY, HOUR, Amounts, History, Span, UsageKey
from tests.support.command import run
from tests.support.control_plane import path_of
from tests.support.installed import (
    HOME,
    Installation,
    queue,
    queue_file,
    queued,
    set_status,
    wait_for_bound,
    wait_for_reason,
)
from tests.support.objects import finished, node, timestamp
from tests.support.processes import wait_for

GPU, NAME = {"nvidia.com/gpu": "1"}, "berth-usage"
STORED = f"/api/v1/namespaces/{HOME}/configmaps/{NAME}"


@pytest.fixture
def berth(cluster, start):
    installation = Installation(cluster, start)
    budget = {"berth.budget.gpu-hours": "10/month"}
    file = queue_file(queue("a"), queue("b", properties=budget))
    cluster.api.create_all([file, node("n", resources={"nvidia.com/gpu": "4"})])
    return installation


def gpu_seconds(*source):
    result = run("usage", *source, "-o", "json")
    assert result.exit_code == 0, result.output
    return {row["queue"]: row["gpuHours"] * HOUR for row in json.loads(result.stdout)["rows"]}


def store(cluster, name, part):
    written = usage.config_map(NAME, name, part)
    written["metadata"]["namespace"] = HOME
    cluster.api.create(written)


def test_a_pod_that_outlives_a_killed_leader_is_counted_once(cluster, berth):
    def stored():
        return gpu_seconds("--kubeconfig", cluster.kubeconfig).get("root.a", 0)

    scheduler = berth.start()
    scheduler.wait_for_log("caught up")
    cluster.api.create_all(pods := [queued(it, "root.a", resources=GPU) for it in ("x", "y")])
    wait_for_bound(cluster, "x", "y")
    started = time.time()
    set_status(cluster, pods[0], startTime=timestamp())
    time.sleep(1)
    cluster.api.delete(path_of(pods[1]))
    truth = time.time() - started
    wait_for("the first write", stored)
    berth.crash(scheduler)
    (scheduler := berth.start()).wait_for_log("caught up")
    time.sleep(1)
    cluster.api.delete(path_of(pods[0]))
    truth += time.time() - started
    wait_for("the next write", lambda: stored() > truth - 1)
    assert stored() == pytest.approx(truth, abs=1)
    series = 'berth_usage_seconds_total{model="",queue="root.a",resource="gpu",user="nobody"}'
    assert 0 < scheduler.metric(series) < stored()


@pytest.mark.parametrize("has_version", [True, False])
def test_pods_that_ended_while_nobody_led_count_from_the_last_save(cluster, berth, has_version):
    names = "deleted", "succeeded", "failed", "earlier", "foreign"
    pods = {it: queued(it, "root.a", resources=GPU) for it in names}
    pods["foreign"]["spec"]["schedulerName"] = "another"
    for pod in pods.values():
        pod["spec"]["nodeName"] = "n"
        cluster.api.create(pod)
        set_status(cluster, pod, phase="Running", startTime="2020-01-01T00:00:00Z")
    long_ago = finished(pods["earlier"])
    long_ago["containerStatuses"][0]["state"]["terminated"]["finishedAt"] = "2020-01-02T00:00:00Z"
    set_status(cluster, pods["earlier"], **long_ago)
    version = cluster.api.get("/api/v1/pods")["metadata"]["resourceVersion"] * has_version
    store(cluster, NAME, usage.latest_part(History(now=time.time() - 100), version))
    set_status(cluster, pods["succeeded"], **finished(pods["succeeded"]))
    set_status(cluster, pods["failed"], **finished(pods["failed"], "Failed"))
    for name in ("deleted", "earlier", "foreign"):
        cluster.api.delete(path_of(pods[name]))
    for _ in range(2):
        (scheduler := berth.start()).wait_for_log("caught up")
        scheduler.terminate()
        scheduler.wait()
        counted = gpu_seconds("--kubeconfig", cluster.kubeconfig)
        assert counted == {"root.a": pytest.approx(300 if has_version else 200, abs=10)}


def test_stored_use_spends_a_budget_and_a_snapshot_carries_it(cluster, berth, tmp_path):
    now, key = time.time(), UsageKey("root.b", "nobody")
    spent, old = Span(key, now - 1, now, Amounts(10 * HOUR)), now - 40 * DAY
    history = History([spent, Span(key, old, old + 1, Amounts(HOUR))], now)
    store(cluster, NAME, usage.latest_part(history))
    [(month, part)] = usage.month_parts(history).items()
    store(cluster, usage.names(NAME)[month], part)
    cluster.api.create(waiting := queued("x", "root.b", resources=GPU))
    scheduler = berth.start()
    wait_for_reason(cluster, waiting, "BudgetSpent")
    assert scheduler.metric("berth_idle_gpu_seconds_total") > 0
    run("snapshot", "--kubeconfig", cluster.kubeconfig, saved := tmp_path / "saved.json")
    assert gpu_seconds(saved) == {"root.b": pytest.approx(11 * HOUR)}
    assert library.plan(saved).pods[0].reasons[0].code == "BudgetSpent"


def test_a_history_that_cannot_be_read_is_left_alone_and_stops_nothing(cluster, berth):
    store(cluster, NAME, usage.Part(usage.VERSION + 1))
    before, scheduler = cluster.api.get(STORED), berth.start()
    cluster.api.create(queued("x", "root.a", resources=GPU))
    wait_for_bound(cluster, "x")
    assert scheduler.logged("from a newer Berth")
    scheduler.terminate()
    scheduler.wait()
    assert cluster.api.get(STORED) == before
