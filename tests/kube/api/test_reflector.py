import asyncio

import msgspec
import pytest

from berth.kube.api import NODES, PODS, Pace, Reflector, Resource, reflector
from berth.kube.api.pages import pages
from tests.support.control_plane import path_of
from tests.support.objects import custom_kind, namespace, node, pod
from tests.support.processes import until

QUICK = Pace(page_size=2, first_backoff=0.02, longest_backoff=0.2, absent=0.1)
BRIEF_WATCHES = QUICK._replace(watch=1, grace=1)


class Meta(msgspec.Struct):
    name: str
    uid: str


class Spec(msgspec.Struct):
    size: int = 0


class Thing(msgspec.Struct):
    metadata: Meta
    spec: Spec


class Follower:
    """Writes each callback into `story`: `+name` updated, `-name` deleted."""

    def __init__(self, client, resource, pace=QUICK, **options):
        self.story, self.uids = [], set()
        self.reflector = Reflector(
            client,
            resource,
            Thing,
            on_update=lambda thing: self._note("+", thing.metadata, self.uids.add),
            on_delete=lambda ref: self._note("-", ref, self.uids.discard),
            pace=pace,
            **options,
        )
        self.task = asyncio.create_task(self.reflector.run())

    def _note(self, sign, who, record):
        self.story.append(sign + who.name)
        record(who.uid)

    async def hears(self, story):
        await until(lambda: self.task.done() or len(self.story) >= len(story.split()))
        assert self.story == story.split()
        self.story.clear()


@pytest.fixture
async def follow(client):
    followers = []

    def start(resource=NODES, *args, **options):
        followers.append(Follower(client, resource, *args, **options))
        return followers[-1]

    yield start
    for follower in followers:
        follower.task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await follower.task


def add_nodes(cluster, names):
    cluster.api.create_all(node(name) for name in names)


def cordon(cluster, name):
    cluster.api.patch(NODES.path(name=name), {"spec": {"unschedulable": True}})


async def forget_history(cluster):
    cluster.compact()
    await asyncio.to_thread(cluster.restart_api_server)


async def test_it_lists_in_pages_then_watches(cluster, proxy, follow):
    add_nodes(cluster, "abcde")
    last_page = proxy.hold("continue=")
    nodes = follow()
    await nodes.hears("+a +b")
    assert not nodes.reflector.synced.is_set()
    last_page.release()
    await nodes.reflector.synced.wait()
    assert nodes.story == ["+c", "+d", "+e"]
    assert proxy.requests[0] == "GET /api/v1/nodes?limit=2", "a consistent read names no version"

    cordon(cluster, "a")
    cluster.api.delete(NODES.path(name="b"))
    add_nodes(cluster, "b")
    await nodes.hears("+c +d +e +a -b +b")


async def test_an_object_that_leaves_the_selection_is_deleted(cluster, follow):
    cluster.api.create(namespace("other"))
    for name, where, team in [("a", "default", "x"), ("b", "default", "y"), ("c", "other", "x")]:
        cluster.api.create(pod(name, namespace=where, labels={"team": team}))
    pods = follow(PODS, namespace="default", labels="team in (x)", fields="status.phase!=Succeeded")
    await pods.hears("+a")
    cluster.api.patch(PODS.path("default", "a", "status"), {"status": {"phase": "Succeeded"}})
    cluster.api.patch(PODS.path("default", "b"), {"metadata": {"labels": {"team": "x"}}})
    await pods.hears("-a +b")


async def test_an_object_larger_than_any_buffer_arrives_whole(cluster, proxy, follow):
    nodes = follow()
    await until(proxy.streams)
    large = node("large")
    large["status"]["images"] = [{"names": [f"{i}" + "é" * 500]} for i in range(600)]
    cluster.api.create(large)
    add_nodes(cluster, "z")
    await nodes.hears("+large +z")
    assert nodes.reflector.lists == 1


@pytest.mark.parametrize("fault", ["cut", "silence"])
async def test_a_lost_watch_resumes_without_a_list(cluster, proxy, follow, fault):
    add_nodes(cluster, "a")
    nodes = follow(NODES, BRIEF_WATCHES._replace(watch=2))
    await until(proxy.streams)
    getattr(proxy, fault)()
    add_nodes(cluster, "b")
    await nodes.hears("+a +b")
    assert (nodes.reflector.lists, nodes.reflector.error) == (1, None)


async def test_bookmarks_move_a_quiet_watch_on(cluster, proxy, follow):
    add_nodes(cluster, "a")
    nodes = follow(NODES, QUICK._replace(watch=3), labels="no-such-label")
    await until(proxy.streams)
    version = cluster.api.create(node("b"))["metadata"]["resourceVersion"]
    await until(lambda: proxy.seen(f"resourceVersion={version}&"))
    assert (nodes.story, nodes.reflector.lists) == ([], 1)


async def test_after_410_it_reports_exactly_what_it_missed(cluster, proxy, follow):
    add_nodes(cluster, ["changed", "gone", "namesake", "same"])
    nodes = follow()
    await nodes.hears("+changed +gone +namesake +same")
    await until(proxy.streams)
    outage = proxy.drop("")
    proxy.cut()
    await until(lambda: nodes.reflector.error)
    cordon(cluster, "changed")
    for name in ("gone", "namesake"):
        cluster.api.delete(NODES.path(name=name))
    add_nodes(cluster, ["namesake", "new"])
    await forget_history(cluster)

    relist = proxy.hold("limit=")
    outage.release()
    await until(lambda: relist.hits)
    assert not nodes.reflector.synced.is_set()
    relist.release()
    await nodes.hears("+changed -namesake +namesake +new -gone")
    await nodes.reflector.synced.wait()
    assert nodes.uids == {item["metadata"]["uid"] for item in cluster.api.items(NODES.path())}


async def test_a_list_whose_next_page_has_expired(cluster, proxy, client, follow):
    add_nodes(cluster, "abcd")
    lenient = pages(client, NODES.path(), size=2, consistent=False)
    await anext(lenient)
    second_page = proxy.hold("continue=")
    nodes = follow()
    await nodes.hears("+a +b")
    for name in "ac":
        cluster.api.delete(NODES.path(name=name))
    await forget_history(cluster)
    second_page.release()

    await nodes.hears("+d -a")  # The reflector starts again...
    (rest,) = [page.items async for page in lenient]  # ...where a lenient reader goes on.
    assert [msgspec.json.decode(item, type=Thing).metadata.name for item in rest] == ["d"]


@pytest.mark.parametrize("status", [403, 404, 429, 500])
@pytest.mark.parametrize("request_", ["limit=", "watch="])
async def test_it_outlasts_errors(cluster, proxy, follow, request_, status):
    errors = proxy.answer(request_, status, retry_after=0, times=3)
    nodes = follow()
    await until(proxy.streams)
    add_nodes(cluster, "a")
    await nodes.hears("+a")
    assert (errors.hits, nodes.reflector.lists, nodes.reflector.error) == (3, 1, None)


async def test_it_waits_as_long_as_it_is_told(proxy, follow):
    errors = proxy.answer("watch=", 429, retry_after=3600)
    nodes = follow()
    await until(lambda: nodes.reflector.error)
    await asyncio.sleep(2 * QUICK.longest_backoff)
    assert errors.hits == 1


async def test_a_forbidden_kind_is_not_taken_for_an_absent_one(proxy, follow):
    proxy.answer("", 403)
    nodes = follow(optional=True)
    await until(lambda: nodes.reflector.error)
    assert not nodes.reflector.synced.is_set()


async def test_a_kind_may_come_and_go_and_hold_unreadable_objects(cluster, follow, caplog):
    widgets = follow(Resource("example.com/v1", "Widget", "widgets"), optional=True)
    await widgets.reflector.synced.wait()

    def add_widget(name, size):
        metadata = {"name": name, "namespace": "default"}
        kind = {"apiVersion": "example.com/v1", "kind": "Widget"}
        cluster.api.create({**kind, "metadata": metadata, "spec": {"size": size}})

    definition = custom_kind("example.com", "v1", "Widget")
    for _ in range(2):
        cluster.api.create(definition)
        add_widget("a", "large")
        add_widget("b", 1)
        await widgets.hears("+b")
        assert "cannot read Widget default/a" in caplog.text
        cluster.api.delete(path_of(definition))
        await until(lambda: len(widgets.story) == 2 and not cluster.api.find(path_of(definition)))
        assert sorted(widgets.story) == ["-a", "-b"]
        widgets.story.clear()
        await widgets.reflector.synced.wait()


async def test_other_tasks_run_within_one_page(cluster, follow, monkeypatch):
    monkeypatch.setattr(reflector, "_SLICE", 0)
    add_nodes(cluster, "abcd")
    nodes = follow(NODES, Pace())
    progress = set()
    while not nodes.reflector.synced.is_set():
        progress.add(len(nodes.story))
        await asyncio.sleep(0)
    assert progress == {0, 1, 2, 3, 4}


async def test_a_callbacks_exception_is_not_swallowed(cluster, proxy, client):
    def broken(_):
        raise TimeoutError("a bug that looks like a network error")

    running = asyncio.create_task(
        Reflector(client, NODES, Thing, on_update=broken, on_delete=broken).run()
    )
    await until(proxy.streams)
    add_nodes(cluster, "a")
    with pytest.raises(TimeoutError, match="a bug"):
        await running
