"""Real processes under real faults, judged by the API server's objects."""

import random
import signal

import pytest

from tests.support.control_plane import path_of
from tests.support.objects import node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import (
    condition_of,
    events_of,
    nodes_of_pods,
    wait_for_condition,
    wait_until_at_rest,
    wait_until_bound,
)

QUICK = "--lease-duration=3s"
"""A write then times out after one second."""
BINDING, STATUS, EVENT = "POST .*/binding", "PATCH .*/status", "POST .*/events"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth"


def burst(cluster, prefix="p", pods=240):
    """More than ten nodes can hold, in sizes that expose any room given twice."""
    chance = random.Random(prefix)
    sizes = ("250m", "500m", "750m", "1")
    cluster.api.create_all(node(f"{prefix}-node-{n}", cpu="12") for n in range(10))
    cluster.api.create_all(pod(f"{prefix}-{n}", cpu=chance.choice(sizes)) for n in range(pods))


def room_for_one(cluster):
    """The node fits either pod, and `first` is first in line."""
    pods = pod("first", cpu="1"), pod("second", cpu="1")
    for document in (node("n1", cpu="1"), *pods):
        cluster.api.create(document)
    return pods


def holder(cluster):
    return cluster.api.get(LEASE)["spec"].get("holderIdentity")


def test_killed_in_mid_burst_with_bindings_on_their_way(cluster, proxy, start):
    burst(cluster)
    proxy.delay(BINDING, 0.3)
    victim = start(QUICK, kubeconfig=proxy.kubeconfig)
    wait_until_bound(cluster, 40)
    victim.kill()
    assert sum(map(bool, nodes_of_pods(cluster).values())) < 150

    start(QUICK, "--policy=pack")  # It would not make the same choices again.
    wait_until_at_rest(cluster)


def test_api_server_restarts_in_mid_burst(cluster, proxy, start):
    burst(cluster)
    slow = proxy.delay(BINDING, 0.3, at="reply")
    scheduler = start(kubeconfig=proxy.kubeconfig)
    wait_until_bound(cluster, 40)
    cluster.restart_api_server()
    slow.release()

    burst(cluster, "later", pods=20)
    wait_until_at_rest(cluster)
    scheduler.assert_running()


def test_what_happened_in_a_compacted_gap_is_learnt_before_anything_is_decided(
    cluster, proxy, start
):
    leaver = pod("leaver", cpu="1", schedulerName="other", nodeName="freed")
    cluster.api.create_all([node("freed", cpu="1"), node("filled", cpu="1"), leaver])
    scheduler = start("--lease-duration=60s", kubeconfig=proxy.kubeconfig)
    scheduler.wait_for_log("caught up")
    wait_for("a watch to cut", lambda: proxy.streams("GET /api/v1/pods"))
    blind = proxy.drop("GET /api/v1/pods")
    proxy.cut()
    wait_for("the gap", lambda: blind.hits and scheduler.get("/readyz").status == 503)

    cluster.api.delete(path_of(leaver))
    cluster.api.create(pod("a", cpu="1"))
    cluster.api.create(pod("b", cpu="1"))
    cluster.api.create(pod("newcomer", cpu="1", schedulerName="other", nodeName="filled"))
    cluster.compact()
    cluster.restart_api_server()  # Its cache would still bridge the gap.
    blind.release()

    wait_until_at_rest(cluster)
    assert nodes_of_pods(cluster) == {"a": "freed", "b": None, "newcomer": "filled"}
    assert scheduler.logged("listing pods again")


@pytest.mark.parametrize("at", ["request", "reply"])
def test_a_network_that_drops_delays_and_garbles(cluster, proxy, start, at):
    burst(cluster)
    faults = [
        proxy.drop(r"POST .*[05]/binding", at=at, times=25),
        proxy.delay(r"POST .*[16]/binding", 1.5, at=at, times=20),
        proxy.answer(r"POST .*2/binding", 500, at=at, times=10),
        proxy.answer(r"POST .*3/binding", 429, retry_after=1, times=10),
        proxy.drop(STATUS, at=at, times=20),
        proxy.drop(r"GET .*/pods/", at=at, times=20),
        proxy.drop(EVENT, at=at, times=20),
    ]
    start(QUICK, kubeconfig=proxy.kubeconfig)
    wait_until_bound(cluster, 60)
    proxy.cut()

    wait_until_at_rest(cluster)
    assert all(fault.hits for fault in faults)


def test_an_unanswered_binding_keeps_its_room_while_it_may_land(cluster, proxy, start):
    _, second = room_for_one(cluster)
    held, unsettled = proxy.hold(BINDING, times=1), proxy.drop("PATCH .*/first/status")
    start(QUICK, kubeconfig=proxy.kubeconfig)
    wait_for("several tries to settle it", lambda: unsettled.hits >= 3)
    assert wait_for_condition(cluster, second, "cpu")["reason"] == "Unschedulable"

    held.release()
    assert wait_until_bound(cluster, 1) == {"first": "n1"}
    assert wait_for("its event", lambda: events_of(cluster, "first")) == ["Scheduled"]
    assert len(proxy.seen(BINDING)) == 1


def test_an_unanswered_binding_cannot_land_once_its_room_is_given_away(cluster, proxy, start):
    room_for_one(cluster)
    held = proxy.hold("POST .*/first/binding", times=1)
    answered = proxy.delay("POST .*/first/binding", 0, at="reply")
    start(QUICK, kubeconfig=proxy.kubeconfig)
    assert wait_until_bound(cluster, 1) == {"second": "n1"}

    held.release()
    wait_for("the late Binding to be answered", lambda: answered.hits)
    assert nodes_of_pods(cluster) == {"first": None, "second": "n1"}


def test_a_binding_whose_reply_is_lost_is_not_sent_again(cluster, proxy, start):
    room_for_one(cluster)
    proxy.drop(BINDING, at="reply")
    scheduler = start(kubeconfig=proxy.kubeconfig)

    assert wait_for("its event", lambda: events_of(cluster, "first")) == ["Scheduled"]
    wait_until_at_rest(cluster)
    assert len(proxy.seen(BINDING)) == 1
    assert not scheduler.logged("another scheduler")


@pytest.mark.parametrize("write", [BINDING, STATUS])
def test_a_late_write_does_not_land_on_a_namesake(cluster, proxy, start, write):
    cluster.api.create_all([node("n1", cpu="1"), pod("a", cpu="1" if write == BINDING else "2")])
    held, answered = proxy.hold(write, times=1), proxy.delay(write, 0, at="reply")
    start(kubeconfig=proxy.kubeconfig)
    wait_for("the write", lambda: held.hits)

    cluster.api.delete(path_of(pod("a")))
    namesake = cluster.api.create(pod("a", cpu="64", schedulerName="other"))
    held.release()
    wait_for("the late write to be answered", lambda: answered.hits)
    assert cluster.api.get(path_of(namesake)) == namesake

    cluster.api.create(pod("b", cpu="1"))
    assert wait_until_bound(cluster, 1) == {"b": "n1"}


def test_a_late_condition_does_not_land_on_a_bound_pod(cluster, proxy, start):
    cluster.api.create(waiter := pod("waiter"))
    held, answered = proxy.hold(STATUS, times=1), proxy.delay(STATUS, 0, at="reply")
    start(QUICK, kubeconfig=proxy.kubeconfig)
    wait_for("the write", lambda: held.hits)
    cluster.api.create(node("n1"))
    wait_until_bound(cluster, 1)

    before = answered.hits
    held.release()
    wait_for("the late write to be answered", lambda: answered.hits > before)
    assert condition_of(cluster.api.get(path_of(waiter)))["status"] == "True"


def test_a_pod_that_is_annotated_meanwhile_keeps_its_place(cluster, proxy, start):
    first, _ = room_for_one(cluster)
    held = proxy.hold(BINDING, times=1)
    start(kubeconfig=proxy.kubeconfig)
    wait_for("the Binding", lambda: held.hits)
    cluster.api.patch(path_of(first), {"metadata": {"annotations": {"seen": "yes"}}})
    held.release()

    assert wait_until_bound(cluster, 1) == {"first": "n1"}


def test_room_that_another_scheduler_takes_cancels_the_unsent_decision(cluster, proxy, start):
    cluster.api.create_all([node("wide", cpu="40"), node("narrow", cpu="1", labels={"a": "b"})])
    cluster.api.create_all(pod(f"ahead-{n}") for n in range(40))
    cluster.api.create(last := pod("last", cpu="600m", nodeSelector={"a": "b"}))
    held = proxy.hold(BINDING)
    scheduler = start(kubeconfig=proxy.kubeconfig)
    wait_for("every slot to be taken", lambda: held.hits == 32)
    assert scheduler.get("/waiting").json()["pods"][-1]["state"] == "promised"

    cluster.api.create(pod("other", cpu="600m", schedulerName="other", nodeName="narrow"))
    wait_for_condition(cluster, last, "cpu")
    held.release()
    wait_until_bound(cluster, 41)
    assert not proxy.seen("/last/binding")


def test_a_pod_whose_binding_is_always_refused_starves_nobody(cluster, proxy, start):
    first, second = room_for_one(cluster)
    refused = proxy.answer("POST .*/first/binding", 403)
    start(kubeconfig=proxy.kubeconfig)
    assert wait_until_bound(cluster, 1) == {"second": "n1"}

    cluster.api.delete(path_of(second))
    wait_for("more tries", lambda: refused.hits >= 3)
    assert wait_for_condition(cluster, first, "injected 403")["reason"] == "BindFailed"
    assert "Scheduled" not in events_of(cluster, "first")
    refused.release()
    assert wait_until_bound(cluster, 1) == {"first": "n1"}


def test_conditions_and_events_that_hang_hold_up_no_binding(cluster, proxy, start):
    cluster.api.create_all(pod(f"big-{n}", cpu="64") for n in range(60))
    cluster.api.create_all([node("n1", cpu="32"), *(pod(f"small-{n}") for n in range(100))])
    hung = proxy.hold(STATUS), proxy.hold(EVENT)
    start("--lease-duration=600s", kubeconfig=proxy.kubeconfig)  # So that no write times out.

    wait_until_bound(cluster, 100)
    assert all(fault.hits for fault in hung)


def test_sigterm_stops_deciding_settles_and_only_then_releases_the_lease(cluster, proxy, start):
    burst(cluster)
    held = proxy.hold(BINDING)
    leader = start("--lease-duration=600s", kubeconfig=proxy.kubeconfig)
    wait_for("every slot to be taken", lambda: held.hits == 32)
    leader.terminate()
    leader.wait_for_log("stopping")
    assert holder(cluster)

    held.release()
    assert leader.wait() == 0
    assert not holder(cluster)
    bound = [name for name, node in nodes_of_pods(cluster).items() if node]
    assert len(bound) == 32
    assert all(events_of(cluster, name) == ["Scheduled"] for name in bound)

    start()  # At once, although the Lease had ten minutes to run.
    wait_until_at_rest(cluster)


def test_the_lease_is_left_to_expire_while_a_binding_may_still_land(cluster, proxy, start):
    room_for_one(cluster)
    held = proxy.hold(BINDING)
    proxy.drop(STATUS)
    leader = start("--lease-duration=2s", kubeconfig=proxy.kubeconfig)
    wait_for("the Binding", lambda: held.hits)
    leader.terminate()

    assert leader.wait() == 0
    assert holder(cluster)


@pytest.mark.parametrize("fault", ["cut off from the Lease", "frozen"])
def test_a_leader_that_cannot_renew_writes_nothing_beside_its_successor(
    cluster, proxy, start, fault
):
    burst(cluster)
    proxy.delay(BINDING, 0.6)
    old = start(QUICK, kubeconfig=proxy.kubeconfig)
    wait_until_bound(cluster, 1)
    was = holder(cluster)
    if fault == "frozen":
        old.send_signal(signal.SIGSTOP)
    else:
        proxy.drop("/leases/")
    new = start(QUICK, "--policy=pack")
    wait_for("the handover", lambda: holder(cluster) != was)
    writes = proxy.seen("^(POST|PATCH)")
    old.send_signal(signal.SIGCONT)

    burst(cluster, "later", pods=100)
    wait_until_at_rest(cluster)
    old.wait_for_log("no longer leading")
    assert proxy.seen("^(POST|PATCH)") == writes

    new.kill()
    if fault == "frozen":  # It stands by, and can lead again.
        burst(cluster, "last", pods=20)
        wait_until_at_rest(cluster)
