import asyncio
import time
from types import SimpleNamespace

import pytest

from berth.kube.api import LEASES, Client, find_access
from berth.kube.lease import Lease
from berth.kube.write.writer import WHILE_STRAINED, Writer
from tests.support.processes import until

PATH = LEASES.path("default", "berth")
DURATION, WRITE_TIMEOUT = 3, 1


@pytest.fixture
async def candidate(cluster):
    clients = []

    async def make(identity, kubeconfig=cluster.kubeconfig, namespace="default", name="berth"):
        clients.append(client := Client(find_access(kubeconfig), write_timeout=WRITE_TIMEOUT))
        await client.__aenter__()
        return Lease(client, namespace, name, identity=identity, duration=DURATION, retry=0.1)

    yield make
    for client in clients:
        await client.__aexit__()


def spec(cluster):
    return cluster.api.get(PATH)["spec"]


async def renewals(cluster, count):
    for _ in range(count):
        before = spec(cluster)["renewTime"]
        await until(lambda before=before: spec(cluster)["renewTime"] != before)


async def test_one_of_many_leads_and_a_release_hands_over(cluster, candidate):
    leases = [await candidate(name) for name in "abcd"]
    running = {asyncio.create_task(lease.acquire()): lease for lease in leases}
    for transitions in range(len(leases)):
        (won,), _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        leader = running.pop(won)
        keeping = asyncio.create_task(leader.keep())
        await renewals(cluster, 2)
        assert [lease for lease in leases if lease.safe] == [leader]
        assert spec(cluster)["holderIdentity"] == leader.identity
        assert spec(cluster)["leaseTransitions"] == transitions
        keeping.cancel()
        await leader.release()
        assert not leader.safe
    assert spec(cluster)["holderIdentity"] == ""
    assert [lease.error for lease in leases] == [None] * 4


@pytest.mark.parametrize(
    ("fault", "at"), [("drop", "request"), ("hold", "request"), ("hold", "reply")]
)
async def test_a_leader_that_is_cut_off_stops_a_write_timeout_before_the_next_starts(
    proxy, candidate, fault, at
):
    old, new = await candidate("old", proxy.kubeconfig), await candidate("new")
    await old.acquire()
    taking_over = asyncio.create_task(new.acquire())
    getattr(proxy, fault)("PUT", at=at)
    last_safe = old.safe_until
    await old.keep()
    assert not old.safe
    proxy.drop("")
    await taking_over
    assert time.monotonic() >= last_safe + WRITE_TIMEOUT


async def test_a_slow_reply_does_not_lengthen_the_term(proxy, candidate):
    lease = await candidate("a", proxy.kubeconfig)
    held = proxy.hold("PUT", at="reply")
    acquiring = asyncio.create_task(lease.acquire())
    await until(lambda: held.hits)
    landed = time.monotonic()
    held.release()
    await acquiring
    assert held.hits > 1 or lease.safe_until <= landed + DURATION - WRITE_TIMEOUT


async def test_lost_replies_and_errors_do_not_cost_the_lead(cluster, proxy, candidate):
    lease = await candidate("a", proxy.kubeconfig)
    proxy.drop("PUT", at="reply", times=1)
    await lease.acquire()
    errors = proxy.answer("PUT", 500, times=2)
    keeping = asyncio.create_task(lease.keep())
    await renewals(cluster, 2)
    assert (errors.hits, lease.safe, spec(cluster)["leaseTransitions"]) == (2, True, 0)
    keeping.cancel()


async def test_a_renewal_that_lands_after_the_release_is_refused(cluster, proxy, candidate):
    lease = await candidate("a", proxy.kubeconfig)
    await lease.acquire()
    held = proxy.hold("PUT", times=1)
    keeping = asyncio.create_task(lease.keep())
    await until(lambda: held.hits)
    keeping.cancel()
    await lease.release()
    answered = proxy.delay("PUT", 0, at="reply")
    held.release()
    await until(lambda: answered.hits)
    assert spec(cluster)["holderIdentity"] == ""


@pytest.mark.parametrize("renewed", ["2001-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"])
async def test_expiry_ignores_the_holders_clock(cluster, candidate, renewed):
    held = {"holderIdentity": "other", "leaseDurationSeconds": 1, "renewTime": renewed}
    metadata = {"name": "berth", "labels": {"team": "a"}}
    cluster.api.request("POST", LEASES.path("default"), {"metadata": metadata, "spec": held})
    lease, first_seen = await candidate("a"), time.monotonic()
    await lease.acquire()
    assert time.monotonic() > first_seen + 1
    assert cluster.api.get(PATH)["metadata"]["labels"] == {"team": "a"}


async def test_deleting_the_lease_does_not_make_two_leaders(cluster, candidate):
    old, new = await candidate("old"), await candidate("new")
    await old.acquire()
    taking_over = asyncio.create_task(new.acquire())
    await until(lambda: new.holder == "old")
    cluster.api.delete(PATH)
    await taking_over
    assert time.monotonic() >= old.safe_until + WRITE_TIMEOUT


async def test_a_leader_that_is_replaced_stops_and_leaves_the_lease_alone(cluster, candidate):
    lease = await candidate("a")
    await lease.acquire()
    cluster.api.patch(PATH, {"spec": {"holderIdentity": "other"}})
    await lease.keep()
    await lease.release()
    assert (lease.safe, lease.holder, spec(cluster)["holderIdentity"]) == (False, "other", "other")


async def test_rights_to_one_lease_are_enough_and_their_lack_is_reported(cluster, candidate):
    rule = {
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "resourceNames": ["berth"],
        "verbs": ["get", "create", "update"],
    }
    kubeconfig = cluster.write_kubeconfig(cluster.user_with(rule))
    await (await candidate("a", kubeconfig)).acquire()

    refused = await candidate("a", kubeconfig, name="other")
    trying = asyncio.create_task(refused.acquire())
    assert (await until(lambda: refused.error)).status == 403
    trying.cancel()


async def test_it_takes_turns_with_client_go(cluster, candidate):
    lease = await candidate("berth")
    await lease.acquire()
    keeping = asyncio.create_task(lease.keep())
    with cluster.component(
        "kube-scheduler",
        "--leader-elect=true",
        "--leader-elect-resource-namespace=default",
        "--leader-elect-resource-name=berth",
        "--leader-elect-lease-duration=2s",
        "--leader-elect-renew-deadline=1500ms",
        "--leader-elect-retry-period=100ms",
    ) as peer:
        await until(lambda: "attempting to acquire" in peer.log.read_text())
        await renewals(cluster, 3)
        assert spec(cluster)["holderIdentity"] == "berth"
        keeping.cancel()
        await lease.release()
        await until(lambda: spec(cluster)["holderIdentity"])
        returning = asyncio.create_task(lease.acquire())
        await renewals(cluster, 3)
        assert not lease.safe
    await returning
    assert spec(cluster)["leaseTransitions"] == 2


async def test_a_lease_shorter_than_a_write_is_refused(client):
    with pytest.raises(ValueError, match="outlast one write"):
        Lease(client, "default", "berth", duration=5)


async def test_a_slow_renewal_keeps_the_leaders_writes_from_crowding_out_the_next(client, proxy):
    client.write_timeout = 3
    lease = Lease(client, "default", "berth", duration=600, retry=0.1)
    await lease.acquire()
    keeping = asyncio.create_task(lease.keep())
    slow = proxy.hold("GET .*/leases/")
    await until(lambda: lease.strained)
    slow.release()

    writer, running, most = Writer(client, lease), set(), 0

    async def write(method, path, *_, **__):
        nonlocal most
        running.add(path)
        most = max(most, len(running))
        await asyncio.sleep(0)
        running.remove(path)

    keeping.cancel()
    await asyncio.wait([keeping])
    writer.client = SimpleNamespace(write=write)
    await asyncio.gather(*(writer.write("POST", f"/{n}", {}) for n in range(50)))
    assert most == WHILE_STRAINED
    writer.lease = SimpleNamespace(safe=True, strained=False)
    await asyncio.gather(*(writer.write("POST", f"/{n}", {}) for n in range(50)))
    assert most == 50
