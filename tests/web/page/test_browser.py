"""The page in a real browser, from each command that makes one."""

import base64
import gzip
import json
import re
from contextlib import ExitStack

import pytest
import urllib3
from playwright.sync_api import expect

from berth.formats import usage
from berth.model.usage import DAY, HOUR, Amounts, History, Span, UsageKey
from tests.support import claims, manifests, racks, shares
from tests.support import kueue_objects as kueue
from tests.support.browser import go, open_plan, refresh
from tests.support.command import run
from tests.support.control_plane import path_of
from tests.support.device_plugin import SHARED
from tests.support.manifests import bare_pod, container, workload
from tests.support.objects import finished, node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import Scheduler
from tests.support.share_cluster import lock_value, placed_by_hami
from tests.support.workstation import CPUS, Station

pytestmark = pytest.mark.xdist_group("usual-control-plane")  # So that they share one browser.

MARKUP = """</script><!--<script>"'><img src=x onerror=alert(1)>&amp;$data"""
SECRET = "hunter2"
VIEWS = ("nodes", "queues", "waiting", "jobs", "operations")


def with_secrets(document):
    document["spec"]["containers"][0] |= {
        "env": [{"name": "KEY", "value": SECRET}],
        "command": [SECRET],
        "args": [f"--key={SECRET}"],
    }
    notes = {"example.com/key": SECRET, "yunikorn.apache.org/app-id": MARKUP}
    document["metadata"]["annotations"] = document["metadata"].get("annotations", {}) | notes
    return document


def test_kueues_queues_flavors_and_reasons(page, tmp_path):
    queues = *kueue.queue("vision", 4, cohortName="lab"), *kueue.queue("nlp", 4, cohortName="lab")
    jobs = *kueue.running("old", "h", 7, into="vision"), kueue.job("train", 3, into="nlp")
    open_plan(page, tmp_path, kueue.gpu_node("h"), kueue.flavor("h100"), *queues, *jobs)
    go(page, "queues")
    expect(page.locator(".meter", has_text="h100: 7 of 4")).to_contain_text("4 nominal")
    expect(page.locator(".branch", has_text="nlp")).to_contain_text("1 pending")
    go(page, "waiting")
    page.get_by_role("link", name="train").first.click()
    for words in "kueue.lab.nlp", "has 1 left", "borrowed by vision (3)", "from 4 to 6":
        expect(page.locator("#details")).to_contain_text(words)


def test_a_dialects_queues_are_in_its_own_words(page, tmp_path):
    marks = {"labels": {"kai.scheduler/queue": "a"}}
    asks = {"containers": [container(limits={"nvidia.com/gpu": 2})]}
    gpu = {"gpu": {"quota": 1, "limit": 6, "overQuotaWeight": 1}}
    queue = workload("scheduling.run.ai/v2", "Queue", "a", resources=gpu)
    open_plan(page, tmp_path, kueue.gpu_node("h"), queue, bare_pod("p", marks, **asks))
    expect(page.locator("#tabs a")).to_have_count(len(VIEWS))
    go(page, "queues")
    for words in "1 quota", "2 fair share", "6 limit":
        expect(page.locator("#view")).to_contain_text(words, timeout=3000)


def test_the_network_has_free_room_and_leads_to_its_nodes(page, tmp_path):
    open_plan(page, tmp_path, *racks.cluster(), racks.training(2))
    go(page, "network")
    row = page.locator("tr", has=page.get_by_role("link", name="b2", exact=True))
    expect(row).to_contain_text("32 of 32 free")
    page.get_by_role("link", name="r2").first.click()
    expect(page.locator("#tabs [aria-current]")).to_have_text("Nodes2")
    page.goto(page.url.partition("#")[0] + "#/jobs")
    page.get_by_role("link", name="train").first.click()
    expect(page.locator("#details")).to_contain_text("1 block, 1 subblock, 2 nodes")


def test_the_demo_shows_cards_cores_queues_blockers_and_the_gang_s_story(page, tmp_path):
    file = tmp_path / "demo.html"
    assert run("demo", "--html", file).exit_code == 0
    page.goto(file.as_uri())
    tile, details = page.locator("a.tile", has_text="h100-1"), page.locator("#details")
    expect(tile.locator(".card[title*='training/pretrain']")).to_have_count(4)
    expect(tile.locator(".cores i[title*='training/pretrain']")).to_have_count(6)
    expect(page.locator("[data-gauge=Cards]")).to_contain_text("stranded")
    colour = page.locator(".legend a", has_text="training").locator("i")
    colour = colour.evaluate("it => getComputedStyle(it).backgroundColor")
    expect(tile.locator(".card").first).to_have_css(
        "background-image", re.compile(re.escape(colour))
    )

    tile.click()
    details.get_by_role("link", name="pretrain-").click()
    details.get_by_role("link", name="training/pretrain", exact=True).click()
    expect(details.locator(".story")).to_contain_text(re.compile("Arrived.*Preempted.*Placed"))
    details.get_by_role("link", name="research/sweep").click()
    expect(details.locator(".story")).to_contain_text("Evicted for training/pretrain-")
    page.reload()
    expect(details.locator("hgroup h2")).to_have_text("sweep")

    go(page, "queues")
    expect(page.locator("tr", has_text="training")).to_contain_text("8 used8 guaranteed")
    expect(page.locator("tr", has_text="serving")).to_contain_text("+ 1 waiting")
    go(page, "waiting")
    row = page.locator("tr", has_text="serving/embedder")
    expect(row).to_contain_text("CardInsufficientMemory")
    expect(row.locator("[data-title=Blockers] a")).to_contain_text("serving/")
    expect(row.locator("[data-title=Start]")).to_contain_text(re.compile("unknown|within"))
    go(page, "operations")
    expect(page.locator("[data-table=volume]")).to_contain_text("to be bound to")
    assert set(page.requested) == {file.as_uri()}


def test_markup_stays_text_in_every_view_and_secrets_stay_out(page, tmp_path):
    owner = {"apiVersion": "x/v1", "kind": "Thing", "name": MARKUP, "uid": "1", "controller": True}
    lock = {SHARED: MARKUP}
    owned = with_secrets(shares.share_pod("owned", shares.gpu(1000)))
    owned["metadata"]["ownerReferences"] = [owner]
    file = open_plan(
        page,
        tmp_path,
        shares.card_node("n1", shares.card(MARKUP.replace(";", ""), type=MARKUP), annotations=lock),
        node(MARKUP, taints=[{"key": MARKUP, "effect": "NoSchedule"}]),
        claims.resource_slice([claims.device(MARKUP)]),
        owned,
        with_secrets(pod(MARKUP, namespace="__proto__")),
        with_secrets(pod("gated", schedulingGates=[{"name": MARKUP}])),
        manifests.dumped(pod("constructor", nodeName=MARKUP)),
    )
    shown = ""
    for view in VIEWS:
        go(page, view)
        for address in page.locator("main .stop").evaluate_all("all => all.map(it => it.hash)"):
            page.evaluate("it => location.hash = it", address)
            expect(
                page.locator(f"main .stop[aria-current][href={json.dumps(address)}]")
            ).to_be_visible()
            expect(page.locator("#details .story")).to_have_count(int("job=" in address))
            assert page.locator("img, script[src]").count() == 0
            shown += page.locator("body").inner_text()
    assert shown.count(MARKUP) > 10
    expect(page.locator("[data-table=lock]")).to_contain_text("its value is malformed")
    assert "There is no such" not in shown
    details_by_job = gzip.decompress(
        base64.b64decode(page.locator("#job-details").text_content())
    ).decode()
    assert "arrived" in details_by_job
    assert SECRET not in shown + file.read_text() + details_by_job
    assert set(page.requested) == {file.as_uri()}


def test_the_browser_itself_refuses_markup_and_requests(browser, tmp_path):
    with browser.new_page() as page:
        open_plan(page, tmp_path, node("n1"))
        refusals = page.evaluate("""async () => {
            const told = new Promise((done) => addEventListener("securitypolicyviolation", done));
            await fetch("data:,").catch(() => {});
            const rule = (await told).violatedDirective;
            try { document.body.innerHTML = "<b>"; } catch (error) { return [rule, error.name]; }
        }""")
    assert refusals == ["connect-src", "TypeError"]


def test_a_large_map_is_searched_and_walked_by_keyboard_in_either_theme(page, tmp_path):
    nodes = [node(f"n{number}") for number in range(160)]
    open_plan(page, tmp_path, *nodes, pod("needle", nodeName="n17"))
    expect(page.locator(".dots a")).to_have_count(160)
    for key in ("j", "ArrowRight", "ArrowRight", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#details hgroup h2")).to_have_text("n1")
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()

    page.keyboard.type("/NEEDLE")
    expect(page.locator("a.tile b")).to_have_text(["n17"])
    page.keyboard.press("Enter")
    expect(page.locator("#details hgroup h2")).to_have_text("n17")
    page.keyboard.press("2")
    expect(page.locator("main")).to_contain_text("No match in Queues")

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search("[0-9]+", colour)[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.keyboard.press("t")
    assert not is_dark()
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_replay_plots_each_run(page, tmp_path):
    jobs = [f"{n} {n * 10} 0 100 3 -1 -1 3 100 -1 1 1 1 1 1 1 -1 -1" for n in range(1, 20)]
    (log := tmp_path / "log.swf").write_text("\n".join(["; MaxProcs: 4", *jobs]))
    flags = "--policy", "frugal,pack", "--html", (file := tmp_path / "replay.html")
    assert run("replay", "--pods", log, *flags).exit_code == 0
    page.goto(file.as_uri())
    expect(page.locator("figure h2")).to_have_text(["CPU utilisation", "Jobs waiting", "Waits"])
    expect(page.locator("figure path[data-run='pack, backfill'][d^=M]")).to_have_count(3)
    expect(page.locator("tr", has_text="utilisation")).to_contain_text("75.0%75.0%")
    assert "NaN" not in page.locator("main").inner_html()
    assert page.requested == [file.as_uri()]


def test_a_snapshot_s_past_use_is_charted_by_queue(page, tmp_path):
    now = 20_000 * DAY
    spans = [
        Span(UsageKey(queue, "ada"), now - ago - HOUR, now - ago, Amounts(gpus * HOUR, HOUR))
        for queue, ago, gpus in [(MARKUP, 0, 2), ("root.a", 9 * HOUR, 30), ("root.a", HOUR, 4)]
    ]
    stored = usage.config_map("past", "past", usage.latest_part(History(spans, now)))
    open_plan(page, tmp_path, node("n"), stored)
    go(page, "usage")
    expect(page.locator("figure h2")).to_have_text(["GPU hours, added up", "CPU hours, added up"])
    expect(page.locator("main .legend > span")).to_have_text(["root.a", MARKUP])
    expect(page.locator("tbody tr").first).to_have_text("GPU hours342")
    ends = [
        re.findall(r"[ML]([\d.]+)", it.get_attribute("d"))
        for it in page.locator("figure path").all()
    ]
    assert len({(each[0], each[-1]) for each in ends}) == 1  # Each line crosses the whole plot.


def test_a_daemon_s_page_follows_its_jobs_and_says_when_it_has_gone(page):
    with Station(BERTH_PAGE_PORT="0") as station:
        first = station.hold("--cpus", CPUS, "--name", MARKUP, first=f": {SECRET}")
        second = station.submit(f"exit 3 # {SECRET}", KEY=SECRET)
        urgent = station.submit("true", "--priority", 5, "--name", "urgent")
        address, token = station.page()
        assert urllib3.request("GET", f"{address}page/picture").status == 401
        page.goto(f"{address}#token={token}")
        expect(page.locator(".cores i").first).to_have_attribute("title", re.compile(f"/{first}"))
        go(page, "waiting")
        expect(page.locator("main .stop")).to_contain_text([f"/{urgent} urgent", f"/{second} sh"])
        row = page.locator("tr", has_text=f"/{second} sh")
        expect(row.locator("[data-title=Start]")).to_contain_text("has no time limit")
        expect(row).to_contain_text("OutOfcpu")
        row.locator("[data-title=Blockers] a").click()
        expect(page.locator("#details")).to_contain_text(MARKUP)
        row.locator(".stop").click()
        station.release(first)
        refresh(page)
        story = re.compile("Submitted.*Had to wait.*Started.*Failed.*exit status 3")
        expect(page.locator(".story")).to_contain_text(story)
        expect(page.locator("main")).to_contain_text("Nothing waits")
        go(page, "jobs")
        expect(page.locator("tr", has_text=f"/{second} sh")).to_contain_text("users.")
        for path in {each for each in page.requested if "/page/" in each}:
            reply = urllib3.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            assert (reply.status, SECRET in reply.data.decode()) == (200, False)
        assert token not in "".join([page.url, *page.requested])
        station.berth("daemon", "stop")
        expect(page.locator("#status")).to_contain_text("Disconnected since")


def test_a_scheduler_s_page_takes_a_token_and_updates_in_place(page, cluster, tmp_path):
    (token_file := tmp_path / "token").write_text(token := "sésame+1")
    locked = shares.card_node("n1", shares.card("a"), annotations={SHARED: lock_value("slow")})
    slow = placed_by_hami("slow", "a,NVIDIA,1000,0:;", phase="allocating")
    holder, late = pod("holder", cpu="99", nodeName="z"), with_secrets(pod("late", cpu="99"))
    others = [node(f"other-{number}") for number in range(20)]
    cluster.api.create_all([locked, node("z", cpu="100"), *others, slow, holder, late])
    with ExitStack() as stack:
        leader = stack.enter_context(Scheduler(cluster, "--token-file", token_file))
        leader.wait_for_log("caught up")
        standby = stack.enter_context(Scheduler(cluster))
        for path in ("/", "/page/picture", "/page/job?namespace=default&job=Pod/late"):
            assert leader.get(path).status == 401
        page.goto(leader.url)
        for offered in ("wrong", token):
            page.get_by_label("Token").fill(offered)
            page.keyboard.press("Enter")
            expect(page.locator("body")).to_contain_text(
                "Live" if offered == token else "not accepted"
            )
        refresh(page)
        go(page, "operations")
        expect(page.locator("[data-table=lock] tbody")).to_contain_text("n1default/slowheld")
        go(page, "waiting")
        expect(page.locator("tr", has_text=MARKUP)).to_contain_text("default/holder")
        page.get_by_role("link", name="default/late").click()
        go(page, "nodes")
        page.get_by_role("searchbox").fill("e")
        (tile := page.locator("a.tile", has_text="other-19")).focus()
        assert (scrolled := page.evaluate("view.scrollTop"))

        cluster.api.delete(path_of(holder))
        cluster.api.create(node("other-0a"))
        expect(page.locator(".story")).to_contain_text(
            re.compile("Had to wait.*Placed on z.*Bound")
        )
        expect(page.locator("a.tile", has_text="other-0a")).to_have_count(1)
        expect(tile).to_be_focused()
        expect(page.get_by_role("searchbox")).to_have_value("e")
        assert page.evaluate("view.scrollTop") == pytest.approx(scrolled, abs=150)
        assert SECRET not in page.content()
        assert not any("same" in each for each in page.requested)

        page.goto(standby.url)
        expect(page.locator("main")).to_contain_text("This is a standby")
        rebound = urllib3.request("GET", standby.url, headers={"Host": "example.com"})
        assert rebound.status == 403
    assert "Traceback" not in leader.log.read_text()


def test_a_scheduler_s_page_follows_a_cordon_a_failure_and_an_outage(page, cluster, proxy):
    crash = pod("crash", cpu="6", nodeName="a")
    cluster.api.create_all([node("a"), crash, pod("late", cpu="9")])
    with Scheduler(cluster, "--lease-duration=6s", kubeconfig=proxy.kubeconfig) as scheduler:
        scheduler.wait_for_log("caught up")
        page.goto(scheduler.url)
        refresh(page)
        expect(digest := page.locator("aside.digest")).to_contain_text("OutOfcpu")
        cluster.api.patch(path_of(node("a")), {"spec": {"unschedulable": True}})
        expect(digest).to_contain_text("NodeUnschedulable")

        def says_cordoned():
            [condition] = cluster.api.get(path_of(pod("late")))["status"]["conditions"]
            return condition["message"] == "1 node: cordoned [NodeUnschedulable]"

        wait_for("the pod to say the same", says_cordoned)
        status = finished(crash, "Failed")
        status["containerStatuses"][0]["state"]["terminated"] |= {
            "exitCode": 137,
            "reason": "OOMKilled",
        }
        cluster.api.patch(f"{path_of(crash)}/status", {"status": status})
        page.goto(f"{scheduler.url}/#/jobs?pod=default/crash")
        for words in "main: OOMKilled, exit status 137", "kubectl logs -n default crash":
            expect(page.locator("#details")).to_contain_text(words)

        proxy.drop(".")
        proxy.cut()
        expect(page.locator("main")).to_contain_text("the API server cannot be used")
        expect(page.locator("main")).not_to_contain_text("standby")
