import json

import pytest

from benchmarks.backfill import loaded_log
from berth.engine import cycle
from berth.formats.traces.swf import read_swf
from berth.formats.traces.trace import Lines
from berth.offline.replay.simulation import Simulation
from tests.support.command import run
from tests.support.queue_files import tree

NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,A100\nn2,64000,262144,1,A10\n"
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time\n"
PODS = f"""{HEADER}share,6000,12288,1,460,A10,LS,0,100
pair,12000,16384,2,1000,,LS,0,100
whole,12000,16384,1,1000,,BE,50,150
plain,1500,1024,0,0,,BE,60,70
"""


@pytest.fixture
def replay(tmp_path):
    def command(*flags, nodes=NODES, pods=PODS):
        for name, text in (("nodes", nodes), ("pods", pods)):
            if text is not None:
                (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
                flags = (*flags, f"--{name}", tmp_path / name)
        return run("replay", *flags)

    return command


def placements(result):
    pods = json.loads(result.stdout)["pods"]
    return [(pod["name"], pod["node"], [tuple(d.values()) for d in pod["devices"]]) for pod in pods]


def test_a_fill_places_in_order_and_drops_what_does_not_fit(replay):
    assert placements(replay("--fill", "-o", "json"))[:3] == [
        ("share", "n2", [("n2-gpu-0", 460)]),
        ("pair", "n1", [("n1-gpu-0", 1000), ("n1-gpu-1", 1000)]),
        ("whole", None, []),
    ]
    shown = replay("--fill", "--policy", "frugal,pack").stdout.splitlines()
    assert (shown[0].split(), shown[-1].split()[-2:]) == (["frugal", "pack"], ["82.00%"] * 2)


def test_later_arrivals_change_no_earlier_placement(replay):
    early = [f"p{n},4000,1024,1,{100 + n * 37 % 400},,,0,1\n" for n in range(7)]
    late = [f"q{n},30000,1024,1,700,A100,,0,1\n" for n in range(50)]
    alone, followed = (
        placements(replay("--fill", "-o", "json", pods="".join([HEADER, *pods])))
        for pods in (early, early + late)
    )
    assert followed[:7] == alone


@pytest.mark.parametrize(
    "saved",
    [
        PODS.replace("\n", "\r\n").encode("utf-8-sig"),
        PODS.replace(",", "\t").encode("utf-16"),
        "sep=;\nMy pods;;\n\n"
        + PODS.replace(",", ";").replace("12288", "12.288").replace("12000", "12.000"),
        PODS.replace("12000", '"12,000"').replace("460", "460.0").replace("num_gpu", " Num GPU "),
        PODS.replace("\n", ",,\n") + ",,,\n" + HEADER + "Total,31500\n",
        PODS + "Total:,31500",
        PODS.replace("12000", "\uff11\uff12\uff10\uff10\uff10"),
    ],
)
def test_csv_as_a_spreadsheet_saves_it_reads_the_same(replay, saved):
    nodes = NODES.replace("64000", "13000")  # so that a misread amount shows
    clean, other = (replay("--fill", "-o", "json", nodes=nodes, pods=p) for p in (PODS, saved))
    assert json.loads(other.stdout)["pods"] == json.loads(clean.stdout)["pods"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pods": PODS.replace("6000", "six")}, 'pods:2: cpu_milli is "six", not a whole number'),
        ({"pods": PODS.replace("6000", "NaN")}, 'pods:2: cpu_milli is "NaN", not a number'),
        ({"pods": PODS.replace("6000", "6.000")}, "which may be 6 or 6000"),
        (
            {"pods": PODS.replace("16384", "1.6E+04")},
            'pods:3: memory_mib is "1.6E+04", which has lost',
        ),
        ({"pods": PODS.replace(",A10", ',"A10')}, "pods:2: a quote is left open"),
        ({"pods": PODS.replace("460", "4600")}, "pods:2: gpu_milli is 4600"),
        ({"pods": PODS.replace("num_gpu", "gpus")}, "pods:1: the header lacks the columns num_gpu"),
        ({"pods": PODS.replace("0,100\n", "0,\n")}, "share has no creation_time or deletion_time"),
        ({"nodes": NODES.replace("n2", "n1")}, "nodes:3: the node n1 is listed twice"),
        ({"nodes": NODES.replace(",2,", ",9999,")}, "nodes:2: gpu is above the limit"),
        ({"nodes": NODES.splitlines()[0]}, "it lists no node"),
        ({"nodes": None}, "a CSV pod list needs --nodes"),
        ({"nodes": None, "pods": loaded_log(1)[1]}, "give --processors"),
        ({"nodes": None, "pods": ""}, "pods: it lists no job"),
    ],
)
def test_bad_input_names_its_place_and_cause(replay, files, message):
    result = replay(**files)
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_report_is_what_counting_by_hand_gives(replay):
    [report] = json.loads(replay("-o", "json").stdout)["runs"]
    assert (report["durationSeconds"], report["evictions"], report["neverStarted"]) == (200, 0, 0)
    assert report["utilisation"] == pytest.approx((46 + 200 + 100) / 600)
    assert report["fragmentation"] == pytest.approx(0.54 * 50 / 600)
    waits = {"jobs": 2, "meanSeconds": 25, "p95Seconds": 47.5, "longestSeconds": 50}
    assert report["queues"]["BE"] == waits
    assert "BE: mean wait" in replay().stdout


def test_a_queue_is_one_queue_however_it_is_spelt(replay):
    other = replay("-o", "json", pods=PODS.replace(",,LS", ",,ls"))
    assert json.loads(other.stdout) == json.loads(replay("-o", "json").stdout)


def test_queues_are_listed_in_one_order_whatever_their_case(replay):
    [report] = json.loads(replay("-o", "json", pods=PODS.replace("BE", "be")).stdout)["runs"]
    assert list(report["queues"]) == ["be", "LS"]


def test_a_node_list_without_models_is_blamed(replay):
    assert "no node has a model" in replay(nodes=NODES.replace("model", "type")).stderr
    assert replay().stderr == ""


def test_a_queue_takes_back_its_guarantee(replay, tmp_path):
    queues = tmp_path / "queues.yaml"
    queues.write_text(tree("{name: be}, {name: ls, resources: {guaranteed: {vcore: 64}}}"))
    pods = f"{HEADER}a,64000,1,0,0,,BE,0,1000\nb,64000,1,0,0,,LS,10,20\nc,99000,1,0,0,,LS,0,1\n"
    nodes = NODES.rpartition("n2")[0]
    [report] = json.loads(replay("--queues", queues, "-o", "json", nodes=nodes, pods=pods).stdout)[
        "runs"
    ]
    assert (report["evictions"], report["neverStarted"]) == (1, 1)
    assert len(report["neverStartedJobs"]) == 1
    assert report["queues"]["root.ls"]["longestSeconds"] == 30


def test_backfill_beats_strict_order_and_starves_no_large_job(replay):
    flags = "--order", "backfill,greedy,fifo", "-o", "json"
    result = replay(*flags, nodes=None, pods="\n".join(loaded_log(300)))
    backfill, greedy, fifo = json.loads(result.stdout)["runs"]
    assert backfill["utilisation"] > fifo["utilisation"]
    assert backfill["waits"]["meanSeconds"] < fifo["waits"]["meanSeconds"]
    assert backfill["largeJobs"]["longestSeconds"] < greedy["largeJobs"]["longestSeconds"]


def test_a_backlog_with_time_limits_is_not_regrouped_at_each_reservation(monkeypatch):
    def outcome():
        simulation = Simulation(trace, None, "backfill", None)
        return simulation.run(), simulation._engine.steps

    trace = read_swf(Lines("log", loaded_log(400)))
    trace = trace._replace(jobs=[job._replace(submitted=0) for job in trace.jobs])
    expected, more_steps = outcome()
    monkeypatch.setattr(cycle, "LONG_BACKLOG", 100)
    runs, steps = outcome()
    assert runs == expected
    assert steps < more_steps
