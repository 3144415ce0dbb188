"""`berth replay` on logs that list no nodes."""

import json
import random

import pytest

from berth.engine.gangs.cycle import GangCycle
from berth.formats.traces.jobs import trace_of
from berth.formats.traces.log import Log, Record, Request
from berth.formats.traces.machines import of_shape
from berth.offline.replay import simulation
from tests.support.command import EXAMPLE, run
from tests.support.queue_files import tree

PHILLY = """timestamp,duration,num_gpus,gpu_time,cluster
2017-10-09 07:00:10,100.0,16,1600.0,red
2017-10-09 07:00:00,50.5,1,50.5,blue
2017-10-09 07:00:20,10.0,24,240.0,blue
"""
SACCT = """JobID|User|Account|Submit|Start|Elapsed|AllocTRES
1|ann|physics|2025-01-01T00:00:00|2025-01-01T05:00:00|00:16:40|cpu=8,gres/gpu=16,node=2
2|bob|biology|2025-01-01T00:00:10|2025-01-01T06:00:00|00:00:10|cpu=8,gres/gpu=8,node=1
"""


@pytest.fixture
def replay(tmp_path):
    def command(text, *flags):
        (tmp_path / "log").write_text(text)
        return run("replay", tmp_path / "log", *flags, "-o", "json")

    return command


def only_run(result):
    [report] = json.loads(result.stdout)["runs"]
    return report


def test_a_job_that_never_started_is_named(tmp_path):
    (log := tmp_path / "log").write_text(SACCT)
    shown = run("replay", log, "--nodes", "1x8").stdout
    assert shown.endswith("Never started under frugal, backfill: job 1.\n")


@pytest.mark.parametrize("order", ["backfill", "greedy", "fifo"])
def test_a_job_larger_than_a_node_waits_until_all_of_it_fits(replay, order):
    report = only_run(replay(PHILLY, "--nodes", "2x8", "--order", order))
    assert (report["durationSeconds"], report["neverStarted"]) == (150.5, 1)
    assert report["queues"]["red"]["longestSeconds"] == 40.5
    assert report["utilisation"] == pytest.approx(1650.5 / 16 / 150.5)


@pytest.mark.parametrize(
    ("shape", "asked", "parts"),
    [
        ("4x8", Request((("", 8),)), [8]),
        ("4x8", Request((("", 12),)), [6, 6]),
        ("4x8", Request((("", 17),)), [6, 6, 5]),
        ("4x8", Request((("", 4),), nodes=2), [2, 2]),
        ("4x8,cpu=16", Request((("", 3),), cpus=40), [1, 1, 1]),
        ("1x8+4x4", Request((("", 16),)), [4] * 4),
        ("4x8", Request((("", 33),)), [33]),
    ],
)
def test_a_job_is_divided_among_the_fewest_nodes(shape, asked, parts):
    log = Log("log", [Record("job", "", "", asked, 0, 0, 1)], [])
    pods = trace_of(log, of_shape(shape)).jobs[0].pods()
    assert [pod.demand.resources["nvidia.com/gpu"] for pod in pods] == parts
    assert len(pods) == 1 or [pod.membership.rank for pod in pods] == list(range(len(pods)))


def test_nodes_come_from_a_shape_in_words_a_list_or_a_dump(replay, tmp_path):
    offered = {"cpu": "64", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8"}
    nodes = [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name},
            "spec": {"unschedulable": name == "c"},
            "status": {"allocatable": offered},
        }
        for name in "abc"
    ]
    (tmp_path / "dump").write_text("\n---\n".join(map(json.dumps, nodes)))
    (tmp_path / "list").write_text("sn,cpu_milli,memory_mib,gpu\na,1,1,8\nb,1,1,8\n")
    expected = only_run(replay(PHILLY, "--nodes", "2x8"))
    for given in ("2 nodes of 8 GPUs", tmp_path / "dump", tmp_path / "list"):
        assert only_run(replay(PHILLY, "--nodes", given)) == expected
    assert only_run(replay(PHILLY, "--nodes", EXAMPLE))["waits"]["jobs"]


def test_an_account_finds_its_queue_at_any_depth_and_evicts_a_whole_gang(replay, tmp_path):
    share = "resources: {guaranteed: {nvidia.com/gpu: 8}}"
    queues = f"{{name: physics}}, {{name: life, {share}, queues: [{{name: biology, {share}}}]}}"
    (tmp_path / "queues").write_text(tree(queues))
    report = only_run(replay(SACCT, "--nodes", "2x8", "--queues", tmp_path / "queues"))
    waits = {name: each["longestSeconds"] for name, each in report["queues"].items()}
    assert waits == {"root.life.biology": 30, "root.physics": 50}
    assert (report["evictions"], report["durationSeconds"]) == (1, 1050)


def test_a_queue_file_knows_the_user(replay, tmp_path):
    queues = tree("{name: physics}, {name: biology}", root="submitacl: bob")
    (tmp_path / "queues").write_text(queues)
    report = only_run(replay(SACCT, "--nodes", "2x8", "--queues", tmp_path / "queues"))
    assert (list(report["queues"]), report["neverStarted"]) == (["root.biology"], 1)


def test_a_fill_lists_each_member_of_a_gang(replay, tmp_path):
    result = replay(PHILLY, "--nodes", "3x8", "--fill", "--html", tmp_path / "page.html")
    states = [(pod["name"], pod["state"]) for pod in json.loads(result.stdout)["pods"]]
    assert states[:3] == [("job-1-0", "placed"), ("job-1-1", "placed"), ("job-2", "placed")]


@pytest.mark.parametrize(
    ("sizes", "large"),
    [([1] * 95 + [2] * 3 + [8] * 2, 5), ([1] * 50 + [8] * 50, 50), ([2] * 9, 0), ([1, 2, 3], 1)],
)
def test_ties_do_not_make_small_jobs_large(replay, sizes, large):
    rows = "".join(f"2017-10-09 07:00:00,1,{size},a\n" for size in sizes)
    report = only_run(replay(f"timestamp,duration,num_gpus,cluster\n{rows}", "--nodes", "9x8"))
    assert report["largeJobs"]["jobs"] == large


@pytest.mark.parametrize(
    ("text", "nodes", "message"),
    [
        (PHILLY, None, "it lists no nodes, so it needs --nodes: a file, or 64x8"),
        (PHILLY, "64", '"64" is not a shape such as 64x8'),
        (PHILLY, "0x8", "it lists no node"),
        (PHILLY, "2x8,disk=1", "a shape takes cpu, mem and model, not disk"),
        (PHILLY, "100001x8", "limit of 100,000 nodes"),
        (PHILLY.replace("cluster", "vc"), "2x8", "log:1: the header lacks the columns cluster"),
        (PHILLY.replace("2017-10-09", "09/10/2017"), "2x8", 'log:2: timestamp is "09/10/2017'),
        ("id,when\n1,2\n", "2x8", "a table with the columns timestamp, duration, num_gpus"),
        ("JobID|JobName|State\n", "2x8", "lacks the columns Elapsed, or Start and End, and Alloc"),
        ("JobID           JobName\n", "2x8", "use `sacct -a -X -D --parsable2"),
        (SACCT.replace("cpu=8", "cpu=x"), "2x8", 'log:2: in AllocTRES, "x" is not an amount'),
        (SACCT.replace("ann", "a|nn"), "2x8", "log:2: 8 cells under a header of 7"),
    ],
)
def test_bad_input_names_its_place_and_cause(replay, text, nodes, message):
    result = replay(text, *["--nodes", nodes] * bool(nodes))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("limits", ["exact", "none"])
def test_waiting_gangs_are_not_all_tried_at_each_reservation(replay, monkeypatch, limits):
    cycles, real = [], GangCycle.run
    monkeypatch.setattr(GangCycle, "run", lambda *given: cycles.append(real(*given)))
    rows = [f"2017-10-09 07:00:00,{1000 + number},8,a" for number in range(200)]
    rows += ["2017-10-09 07:00:01,1000,24,a"] * 60
    text = "\n".join(["timestamp,duration,num_gpus,cluster", *rows])
    assert only_run(replay(text, "--nodes", "8x8", "--limits", limits))["neverStarted"] == 0
    assert len(cycles) < 10 * 60


@pytest.mark.parametrize("setting", ["policy: fair", "priority: disabled"])
def test_a_leafs_sort_policy_is_rightly_taken_for_the_order_of_age(
    replay, tmp_path, monkeypatch, setting
):
    leaf = "{{name: {}, properties: {{application.sort.{}}}}}"
    (tmp_path / "queues").write_text(tree(", ".join(leaf.format(it, setting) for it in "ab")))
    chance = random.Random(0)
    rows = [
        f"2017-10-09 07:{number // 2:02}:00,{chance.randint(9, 2000)},{size},a"
        for number, size in enumerate(chance.choices([1, 2, 8, 16], k=100))
    ]
    text = "\n".join(["timestamp,duration,num_gpus,cluster", *rows])
    flags = "--nodes", "4x8", "--queues", tmp_path / "queues"
    quick = only_run(replay(text, *flags))
    monkeypatch.setattr(simulation, "_by_age", lambda spec: spec)
    assert only_run(replay(text, *flags)) == quick
