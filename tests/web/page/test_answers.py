"""The page says what is so, and can be used: by keyboard, on a phone, and in Firefox."""

import os
import re
import signal
import socket
from contextlib import ExitStack

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from berth.offline import planning
from tests.support import firefox as ff
from tests.support import racks
from tests.support.browser import go, open_plan, refresh
from tests.support.command import run
from tests.support.manifests import dumped, manifest
from tests.support.objects import node, pod
from tests.support.queue_files import tree
from tests.support.workstation import CPUS, Station

pytestmark = pytest.mark.xdist_group("page")  # So that they share one browser.

GPU = "nvidia.com/gpu"
PHONE, DESK = {"width": 420, "height": 800}, {"width": 1300, "height": 500}
AXE = "async (options) => (await axe.run(options)).violations"


def owned(document):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "fit", "uid": "1", "controller": True}
    document["metadata"]["ownerReferences"] = [owner]
    return document


def cluster_of_many():
    """`gpu-200` is drawn before `gpu-2`. A job's master and workers wait for different things."""
    large = [node(f"gpu-{n}", resources={GPU: "8"}) for n in range(200, 240)]
    busy = [dumped(pod(f"p{n}", cpu="10m", nodeName="gpu-2")) for n in range(105)]
    workers = [owned(pod(f"worker-{n}", resources={GPU: "16"})) for n in range(2)]
    return [*large, node("gpu-2"), *busy, owned(pod("master", cpu="9")), *workers]


def written(folder, *objects, flags=()):
    result = run("plan", "-", *flags, "--html", file := folder / "page.html", given=objects)
    assert result.exit_code == 0, result.output
    return file.as_uri()


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return written(tmp_path_factory.mktemp("many"), *cluster_of_many())


def test_pods_that_differ_get_their_own_reasons_and_fixes(page, many):
    page.goto(f"{many}#/waiting")
    expect(page.locator("[data-title=Reason]")).to_contain_text(
        re.compile("master.*OutOfcpu.*worker-0 and 1 more.*needs 16 GPUs")
    )
    page.goto(f"{many}#/waiting?pod=default/worker-1")
    expect(page.locator("#details")).to_contain_text("Fix: add 1 node like gpu-200, but with 16")
    expect(page.locator("#details")).not_to_contain_text("needs 9 cpu")


def test_a_job_past_the_budget_says_that_no_fix_was_tried(page, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "PLAN_BUDGET", (0, 1))
    page.goto(written(tmp_path, node("n"), pod("a", cpu="9"), pod("b", cpu="10")) + "#/waiting")
    expect(page.locator("[data-title=Fix]")).to_contain_text(["add 1 node", "not tried"])


def test_enter_opens_what_has_that_name_and_the_panel_scrolls_by_key(page, many):
    page.goto(many)
    expect(page.locator("a.tile").first).to_contain_text("gpu-200")
    page.keyboard.type("/gpu-2\n")
    expect(page.locator("#details hgroup h2")).to_have_text("gpu-2")
    expect(page.locator("#details")).to_be_focused()
    page.keyboard.press("PageDown")
    expect(page.locator("#details")).not_to_have_js_property("scrollTop", 0)


def test_back_and_copied_links_keep_the_view(page, many):
    page.goto(f"{many}#/jobs")
    page.get_by_role("button", name="Show more").click()
    (last := page.get_by_role("link", name="default/p104")).click()
    link, top = page.url, page.evaluate("view.scrollTop")
    go(page, "queues")
    page.keyboard.type("/root")
    page.go_back()
    expect(page.locator("#tabs [aria-current]")).to_contain_text("Queues")
    expect(page.get_by_role("searchbox")).to_have_value("")
    page.go_back()
    expect(page.locator("#view")).to_have_js_property("scrollTop", top)
    page.goto("about:blank")
    page.goto(link)
    expect(last.first).to_be_in_viewport()


def test_on_a_phone_the_search_and_its_results_stay_usable(page, many):
    page.set_viewport_size(PHONE)
    page.goto(f"{many}#/nodes?node=gpu-2")
    (box := page.get_by_role("searchbox")).fill("gpu-239")
    expect(tile := page.locator("a.tile")).to_have_count(1)
    assert box.bounding_box()["width"] > 300
    tile.click(timeout=5000)  # It fails if the panel is on top.
    expect(page.locator("#details hgroup h2")).to_have_text("gpu-239")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.goto(f"{many}#/operations")
    expect(page.locator("#tabs a[href='#/operations']")).to_be_in_viewport(ratio=0.9)


def test_every_eviction_is_counted_and_listed_and_rejected_pods_do_not_wait(page, tmp_path):
    victims = [
        dumped(pod(f"v{n}", cpu="1", nodeName=f"n{n % 11}", priority=0)) for n in range(1100)
    ]
    urgent = [pod(f"u{n}", cpu="100", priority=9) for n in range(11)]
    nodes = [node(f"n{n}", cpu="100") for n in range(11)]
    open_plan(page, tmp_path, *nodes, *victims, *map(dumped, urgent), pod("Bad_Name"))
    expect(page.locator(".outcome")).to_contain_text(re.compile("After the plan.*evicting 1,100"))
    expect(page.locator("#tabs")).to_contain_text(re.compile("Waiting0.*Changes1,100"))
    go(page, "waiting")
    expect(page.locator("[data-table=rejected]")).to_contain_text("Bad_Name")
    go(page, "changes")
    page.locator("[data-table=evictions] [data-title=Node] a").first.click()
    expect(page.locator("#details")).to_contain_text(
        re.compile("Evicted from here100.*for default/u")
    )


def test_a_drain_and_proposed_moves_are_shown(page, tmp_path):
    nodes = [node(name) for name in "abc"]
    small = [dumped(pod(f"on-{name}", cpu="2", nodeName=name)) for name in "abc"]
    flags = "--drain", "c", "--compact"
    open_plan(page, tmp_path, *nodes, *small, pod("wide", cpu="8"), flags=flags)
    page.get_by_role("link", name="proposed").click()
    expect(page.locator("[data-table=moved] tbody")).to_contain_text(re.compile("on-c.*drain c"))
    expect(page.locator("[data-table=proposed]")).to_contain_text("So that default/Pod/wide fits")


def test_the_queues_have_every_resource_and_say_which_side_of_the_guarantee(page, tmp_path):
    asked = {GPU: "1", "amd.com/gpu": "2", "example.com/fpga": "1", "example.com/nic": "1"}
    text = tree("{name: a, resources: {guaranteed: {memory: 100Gi}}}")
    queues = manifest("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": text})
    user = pod("p", memory="102420Mi", resources=asked, labels={"queue": "root.a"})
    open_plan(page, tmp_path, node("n", memory="1Ti", resources=asked), queues, user)
    go(page, "queues")
    titles = ["AMD GPU", "example.com/fpga", "example.com/nic", "GPU", "cpu", "memory"]
    expect(page.locator("th")).to_have_text(["Queue", *titles])
    expect(page.locator("tbody tr").last).to_contain_text("20 MiB over its guarantee")


def test_a_queue_of_shares_counts_cards(page, tmp_path):
    run("demo", "--html", demo := tmp_path / "demo.html")
    page.goto(f"{demo.as_uri()}#/queues")
    expect(page.locator("tr", has_text="serving")).to_contain_text("1.56 cards used, as 4 shares")


def replayed(folder):
    sizes = [3, 4, 1, 1, 1, 1]
    jobs = [
        f"{n} {n} 0 100 {it} -1 -1 {it} 100 -1 1 1 1 1 1 1 -1 -1" for n, it in enumerate(sizes, 1)
    ]
    (log := folder / "log.swf").write_text("\n".join(["; MaxProcs: 4", *jobs]))
    assert not run("replay", log, "--order", "fifo,greedy", "--html", folder / "r.html").exit_code
    return (folder / "r.html").as_uri()


def test_a_comparison_marks_the_winner_and_the_difference(page, tmp_path):
    page.goto(replayed(tmp_path))
    expect(page.locator(".outcome")).to_contain_text("greedy: best in")
    expect(page.locator("tr", has_text="mean wait").first).to_contain_text(
        re.compile(r"more\).*best")
    )


def test_axe_finds_nothing_in_either_theme_or_on_a_phone(browser, tmp_path):
    run("demo", "--html", demo := tmp_path / "demo.html")
    network = written(tmp_path, *racks.cluster(), pod("Bad_Name"), pod("large", cpu="99"))
    views = [
        f"{demo.as_uri()}#/nodes?job=serving/Deployment/embedder",
        f"{demo.as_uri()}#/queues?node=h100-1",
        f"{demo.as_uri()}#/jobs?job=training/Gang/pretrain",
        f"{demo.as_uri()}#/changes",
        f"{network}#/waiting",
        f"{network}#/network",
        replayed(tmp_path),
    ]
    found = set()
    with browser.new_page() as page:
        for view in views:
            page.goto(view)
            page.wait_for_selector("main .table, main .tile")
            expect(page.locator(".story")).to_have_count(int("job=" in view))
            if not page.evaluate("!!window.axe"):
                page.evaluate(Axe().axe_script)
            # A theme changes nothing but colours.
            for theme, size, rules in (
                ("light", DESK, {}),
                ("dark", DESK, {"runOnly": ["color-contrast", "link-in-text-block"]}),
                ("light", PHONE, {}),
            ):
                page.emulate_media(color_scheme=theme)
                page.set_viewport_size(size)
                for fault in page.evaluate(AXE, rules | {"resultTypes": ["violations"]}):
                    found.add((fault["id"], theme, size["width"], fault["nodes"][0]["html"][:120]))
    assert not found


def test_a_daemons_arrays_failures_and_blockers(page):
    with Station(BERTH_PAGE_PORT="0", BERTH_GRACE="60s") as station:
        crashed = station.submit("kill -SEGV $$")
        gate = station.hold_machine()
        array = station.submit("test $BERTH_ARRAY_INDEX -ge 5", "--array", "0-619")
        station.berth(
            "cancel", *(f"{array}.{n}" for n in range(30, 620))
        )  # Many tasks end, and few have to run.
        station.release(gate)
        station.wait(crashed, array)
        stubborn = station.hold("--cpus", CPUS, first="trap '' TERM")
        ahead, behind = (station.submit("true", "--cpus", CPUS, "--time", "1h") for _ in "ab")
        page.goto("#token=".join(station.page()))
        go(page, "jobs")
        for words in "5 failed", "25 succeeded", "590 cancelled":
            expect(page.locator("tr", has_text=f"/{array} sh")).to_contain_text(words)
        page.get_by_role("link", name=f"/{crashed} sh").click()
        for words in "exit status 139 (killed by SIGSEGV", f"berth logs {crashed}":
            expect(page.locator("#details")).to_contain_text(words)

        go(page, "waiting")
        row = page.locator("tr", has_text=f"/{behind} sh")
        expect(row.locator("[data-title=Fix]")).to_contain_text(f"wait for job {stubborn} to end")
        after = station.row(behind)["start"]["after"]
        assert after.rpartition("/")[2] in (stubborn, ahead)
        expect(row.locator("[data-title=Blockers]")).to_contain_text(after)

        refresh(page)
        go(page, "nodes")
        page.keyboard.press("Escape")
        station.berth("cordon")
        expect(page.locator("aside.digest")).to_contain_text("the machine is cordoned")
        station.spawn("cancel", stubborn)
        go(page, "jobs")
        expect(page.locator("tr", has_text=f"/{stubborn} sh")).to_contain_text("stopping")
        station.release(stubborn)


def test_a_page_outlives_its_daemon_and_shows_its_token_to_nobody(page):
    with Station(BERTH_PAGE_PORT="0") as station:
        address, token = station.page()
        page.clock.install()
        page.goto(f"{address}#token={token}")
        expect(status := page.locator("#status")).to_have_text("Live")
        refresh(page)
        os.kill(daemon := station.daemon_pid(), signal.SIGSTOP)
        try:
            page.clock.run_for(5_000)
            expect(status).to_contain_text("No answer since", timeout=5_000)
        finally:
            os.kill(daemon, signal.SIGCONT)
        expect(status).to_have_text("Live")

        station.kill_daemon()
        with socket.create_server(("127.0.0.1", int(re.findall(r"\d+", address)[-1]))) as stranger:
            stranger.settimeout(60)
            with stranger.accept()[0] as connection:
                request = connection.recv(9000).decode()
        assert ("Bearer" in request, token in request) == (True, False)
        job = station.submit("true")
        go(page, "jobs")
        expect(page.locator("main")).to_contain_text(f"/{job} sh")
        expect(status).to_have_text("Live")


def test_the_main_ways_in_firefox(many, tmp_path):
    with Station(BERTH_PAGE_PORT="0") as station, ExitStack() as stack:
        station.spawn("page")  # The daemon starts while Firefox does.
        page = stack.enter_context(ff.firefox(tmp_path))
        page.resize(1300, 600)
        page.goto(many)
        page.shows(".outcome", "After the plan")
        page.type("/gpu-2" + ff.ENTER)
        page.until("document.querySelector('#details h2')?.textContent == 'gpu-2'")
        page.type(ff.PAGE_DOWN)
        page.until("document.querySelector('#details').scrollTop > 0")
        page.goto(f"{many}#/waiting")
        page.shows("[data-title=Reason]", "worker-0 and 1 more")
        page.shows("[data-title=Fix]", "add 1 node like gpu-200")
        page.back()
        page.shows("#tabs [aria-current]", "Nodes")
        page.resize(420, 800)
        page.until("document.querySelector('#search').offsetWidth > 300")
        page.until("document.querySelector('#view').offsetHeight > 150")

        page.goto("#token=".join(station.page()))
        page.shows("#status", "Live")
        station.kill_daemon()
        job = station.submit("exit 127")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        page.click("#tabs a[href^='#/jobs']")
        page.shows("main", f"/{job} sh")
        page.click("main .stop")
        page.shows("#details", "the command was not found")
