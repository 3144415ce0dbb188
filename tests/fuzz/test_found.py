"""Faults that fuzzing found. Work that grew with the square of its input would take hours here."""

import io
import itertools
import json

import pytest

import berth
from berth.fit.claims import selectors
from berth.formats.documents.fast_yaml import Converter
from berth.formats.documents.text import Span, Text
from berth.formats.kubernetes.pods.owners import MOST_OWNERS
from berth.formats.traces.openb import read_openb
from berth.formats.traces.sheet import Sheet
from berth.formats.traces.swf import read_swf
from berth.formats.traces.trace import LARGEST_NUMBER, Lines
from berth.formats.yunikorn.reader import read_path
from berth.host.manifests.reader import read_jobs
from berth.kube.api import ApiError
from berth.machine import checkpoints, mounts, podresources
from berth.model.protobuf import POD_RESOURCES
from berth.model.shares import has_record
from berth.offline.replay.simulation import Simulation
from tests.fuzz.targets import CHECKPOINTS, CONTEXT, read_checkpoints, receive_request
from tests.support.documents import refusal
from tests.support.manifests import bare_pod, container, marked_pod, pod_of, pods_of, read_stored

MILLION = 1_000_000


def test_a_record_of_spaces_is_no_record():
    annotations = {"hami.io/vgpu-devices-allocated": " " * MILLION}
    card = [container(limits={"nvidia.com/gpu": 1})]
    pod = marked_pod("p", None, annotations, nodeName="n", containers=card)
    assert not has_record(read_stored(pod))


def test_a_selector_of_open_quotes_does_not_compile():
    with pytest.raises(selectors.BadSelector):
        selectors.Selector("'\\" * MILLION)


def test_a_bad_line_of_dashes_is_named(tmp_path):
    assert refusal(tmp_path, "-" * MILLION + ": [").line == 1


def test_the_fast_parser_declines_a_long_key_with_a_colon_in_it():
    text = Text("input", bytearray(b"a:b" + b"c" * 2000 + b": 1\n"))
    assert Converter().convert(Span(text, 0, len(text.data))) is None


def test_an_endless_queue_file_is_refused_at_its_own_limit(monkeypatch):
    pipe = io.BytesIO(b"#" * (20 << 20))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(pipe))
    with pytest.raises(berth.InputError, match="limit of 8 MiB"):
        read_path("-")
    assert pipe.tell() < 9 << 20


@pytest.mark.parametrize(("count", "codes"), [(256, []), (257, ["GangTooLarge"])])
def test_the_number_of_task_groups_is_limited(count, codes):
    groups = [{"name": f"g{n}", "minMember": 1, "minResource": {}} for n in range(count)]
    pod = pod_of(marked_pod(annotations={"yunikorn.apache.org/task-groups": json.dumps(groups)}))
    assert [each.code for each in pod.obstacles] == codes


def test_a_chain_of_owners_is_followed_only_so_far():
    def link(n):
        return bare_pod(f"p{n}", {"ownerReferences": [{"kind": "Pod", "name": f"p{n + 1}"}]})

    assert pods_of(*map(link, range(50)))[0].owner.name == f"p{MOST_OWNERS}"


def test_a_quoted_number_is_explained():
    with pytest.raises(berth.InputError, match="got a string; write it without quotes"):
        pod_of(bare_pod(priority="1"))


def test_a_table_in_a_code_fence_is_read():
    sheet = Sheet(Lines("input", ["```csv", "name,gpu", "a,1", "```"]), ("name", "gpu"))
    assert [row.number("gpu") for row in sheet] == [1]


def test_variables_that_double_each_other_are_refused():
    env = [{"name": f"V{n + 1}", "value": f"$(V{n})$(V{n})"} for n in range(60)]
    pod = bare_pod(containers=[container(command=["true"], env=env)])
    with pytest.raises(berth.InputError, match="expand past the limit of 8 MiB"):
        read_jobs([pod], CONTEXT, has_queues=False)


def test_a_deeply_nested_request_is_unreadable():
    with pytest.raises(ValueError, match="cannot be read"):
        receive_request(b"\x81\xa1x" + b"\x91" * 50_000)


@pytest.mark.parametrize("number", ["-1", str(2**62)])
def test_a_checkpoint_with_an_impossible_numa_node_is_unreadable(number):
    cpus, memory, devices = CHECKPOINTS
    with pytest.raises(checkpoints.CheckpointUnreadable):
        read_checkpoints([cpus, memory.replace("[0]", f"[{number}]"), devices])


def with_cpu(number):
    return POD_RESOURCES.encode("AllocatableResourcesResponse", cpu_ids=[number])


@pytest.mark.parametrize("reply", [*map(with_cpu, [2**62, -1]), b"\xff" * MILLION + b"\0"], ids=len)
def test_an_impossible_number_on_the_wire_is_malformed(reply):
    with pytest.raises(ValueError, match=r"not between|parsing"):
        podresources.decode(reply)


def test_a_mount_point_may_hold_spaces_and_line_ends():
    row = b"30 24 0:26 / /my\\040a\\012b\x0c rw shared:4 - cgroup none rw,cpuset\n"
    assert list(mounts.read_table(row)) == [("/", "/my a\nb\f", "cgroup", ["rw", "cpuset"])]


def test_a_deeply_nested_status_is_quoted():
    assert ApiError.from_reply("GET", b'{"x":' + b"[" * 50_000, 502).status == 502


def spread_over(count):
    rule = {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    return {"topologySpreadConstraints": [rule | {"topologyKey": f"k{n}"} for n in range(count)]}


def in_a_task_group(count):
    group = {"name": "a", "minMember": 1, "minResource": {}, **spread_over(count)}
    return marked_pod(annotations={"yunikorn.apache.org/task-groups": json.dumps([group])})


def asking(kinds):
    return container(limits={f"example.com/r{n}": 1 for n in range(kinds - 1)})


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (in_a_task_group, 32),
        (lambda n: bare_pod(**spread_over(n)), 32),
        (lambda n: bare_pod(containers=[asking(n)]), 64),
        (lambda n: bare_pod(containers=[container(f"c{each}") for each in range(n)]), 256),
    ],
)
def test_a_pod_may_ask_for_only_so_much(make, most):
    codes = [[each.code for each in pod_of(make(n)).obstacles] for n in (most, most + 1)]
    assert codes == [[], ["PodTooLarge"]]


def test_a_bound_pod_may_ask_for_more():
    assert pod_of(bare_pod(nodeName="n", **spread_over(33))).obstacles == ()


def test_a_json_object_is_as_limited_as_one_in_yaml(tmp_path):
    assert "32 MiB" in refusal(tmp_path, json.dumps({"kind": "A", "a": "x" * (32 << 20)})).cause


def test_the_fast_parser_declines_a_long_run_of_spaces():
    text = Text("input", bytearray(b"a: 'b\n  c" + b" " * 1000 + b"d'\n"))
    assert Converter().convert(Span(text, 0, len(text.data))) is None


def test_a_traces_job_ends_at_its_limit():
    nodes = ["sn,cpu_milli,memory_mib,gpu", "n,1,1,0"]
    columns = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,time_limit"
    trace = read_openb(Lines("nodes", nodes), Lines("pods", [columns, "a,1,1,0,0,0,2147483647,90"]))
    assert trace.jobs[0].runs_for == 90


def test_a_wait_of_centuries_is_replayed_in_a_few_steps():
    def job(number, seconds):
        return f"{number} {number} 0 {seconds} 8 -1 -1 8 -1 -1 1 1 1 1 1 1 -1 -1"

    def progress(*_):
        assert next(steps) < 200

    steps = itertools.count()
    trace = read_swf(Lines("log", [job(0, LARGEST_NUMBER), job(1, 60)]), processors=8)
    runs = Simulation(trace, None, "backfill", None).run(progress)
    assert [run.start for run in runs] == [0, LARGEST_NUMBER]
