"""A Job's policies: what they do to real processes, and which of them Kubernetes takes."""

import os
import signal

import pytest

from berth.formats.errors import InputError
from berth.host.supervisor.messages import RunRecord
from tests.host.manifests.test_apply import container, indexed, job, new_job_of, pod, submit
from tests.support.control_plane import Rejected
from tests.support.processes import wait_for
from tests.support.workstation import CPUS

ATTEMPT = "echo try; f=n-$BERTH_JOB_ID-$BERTH_ARRAY_INDEX; echo >> $f; n=$(wc -l < $f);"
INDEX = "$JOB_COMPLETION_INDEX"
DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}


def exits(action, *values, operator="In", **more):
    return {"action": action, "onExitCodes": {"operator": operator, "values": values, **more}}


def failing(*rules):
    return {"podFailurePolicy": {"rules": rules}}


def succeeding(*rules):
    return {"successPolicy": {"rules": rules}}


def start(station, script, delay=0, **spec):
    return submit(station, job("j", pod("", container(f"{ATTEMPT} {script}")), **spec), delay)


def attempts(station, number, size):
    refs = [f"{number}.{index}" for index in range(size)] if size > 1 else [number]
    return [station.log(ref).count("try") for ref in refs]


CASES = {
    "FailJob": ("exit 42", failing(exits("FailJob", 42)), 42, [1]),
    "NotIn": ("exit $((n + 2))", failing(exits("FailJob", 3, 4, operator="NotIn")), 5, [3]),
    "Ignore": (
        "exit $((n < 4 ? 7 : 1))",
        failing(exits("Ignore", 7)) | {"backoffLimit": 1},
        1,
        [5],
    ),
    "the first rule wins": (
        "exit 7",
        failing(exits("Count", 7), exits("Ignore", 7)) | {"backoffLimit": 1},
        7,
        [2],
    ),
    "FailIndex": (
        f"exit $(({INDEX} * 2 % 3))",
        indexed(4, backoffLimitPerIndex=2) | failing(exits("FailIndex", 2)),
        2,
        [1, 1, 3, 1],
    ),
    "Ignore for an index": (
        f"exit $(({INDEX} && n < 3))",
        indexed(2, backoffLimitPerIndex=0) | failing(exits("Ignore", 1)),
        0,
        [1, 3],
    ),
    "maxFailedIndexes": (
        "false",
        indexed(4, backoffLimitPerIndex=0, maxFailedIndexes=1),
        1,
        [1, 1, 0, 0],
    ),
    "both limits": ("false", indexed(4, backoffLimitPerIndex=0, backoffLimit=2), 1, [1, 1, 1, 0]),
    "succeededCount": ("true", indexed(4) | succeeding({"succeededCount": 2}), 0, [1, 1, 0, 0]),
    "succeededIndexes": (
        f"[ {INDEX} != 1 ]",
        indexed(5, backoffLimitPerIndex=0)
        | succeeding({"succeededIndexes": "1"}, {"succeededIndexes": "0,2-3"}),
        0,
        [1, 1, 1, 1, 0],
    ),
    "a count of some indexes": (
        "true",
        indexed(5) | succeeding({"succeededIndexes": "1,3-4", "succeededCount": 2}),
        0,
        [1, 1, 1, 1, 0],
    ),
    "failure comes before success": (
        f"[ {INDEX} = 1 ]",
        indexed(2, backoffLimitPerIndex=0) | succeeding({"succeededIndexes": "1"}),
        1,
        [1, 1],
    ),
}


@pytest.mark.parametrize(("script", "spec", "status", "tries"), CASES.values(), ids=CASES)
def test_the_jobs_status_and_attempts(station, script, spec, status, tries):
    number = start(station, script, **spec)
    assert (station.wait(number), attempts(station, number, len(tries))) == (status, tries)


@pytest.mark.parametrize(("name", "tries"), [("init", 2), ("main", 2), ("other", 1), (None, 1)])
def test_each_containers_own_exit_code_counts(station, name, tries):
    containers = container("echo try; exit 1"), container("sleep 0.1; exit 42", "other")
    template = pod("", *containers, initContainers=[container("true", "init")])
    policy = failing(exits("FailJob", 1, operator="NotIn", containerName=name))
    number = submit(station, job("j", template, backoffLimit=1, **policy))
    assert (station.wait(number), attempts(station, number, 1)) == (1, [tries])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize(("action", "succeeds"), [("Ignore", True), ("Count", False)])
def test_losing_the_supervisor_is_a_disruption(station, number, action, succeeds):
    policy = failing({"action": action, **DISRUPTED})
    ref = start(station, "[ $n = 2 ] || exec sleep 99", backoffLimit=0, **policy)
    wait_for("the first attempt", (station.folder / f"n-{ref}-").exists)
    (record,) = station.home.runs.glob("*.record")
    os.kill(RunRecord.read(record.read_bytes()).supervisor, number)
    assert (station.wait(ref) == 0) is succeeds


@pytest.mark.skipif(CPUS < 2, reason="two tasks run at once")
def test_a_success_while_the_daemon_is_down_stops_the_rest_and_lets_dependents_run(fresh):
    script = f"until [ {INDEX} = 0 -a -e gate ]; do sleep 0.05; done"
    number = start(fresh, script, **indexed(3, parallelism=2), **succeeding({"succeededCount": 1}))
    later = fresh.submit("true", "--after", number)
    wait_for("both to run", (fresh.folder / f"n-{number}-1").exists)
    fresh.kill_daemon()
    (fresh.folder / "gate").touch()
    assert fresh.wait(number, later) == 0
    assert "rule 0 of its successPolicy" in fresh.row(f"{number}.1")["message"]
    fresh.kill_daemon()
    assert fresh.wait(number) == 0


@pytest.mark.parametrize(
    ("script", "spec", "status"),
    [
        ("true", succeeding({"succeededCount": 2}), 0),
        ("false", {"backoffLimitPerIndex": 0, "maxFailedIndexes": 1}, 1),
    ],
)
def test_what_was_counted_survives_a_restart(fresh, script, spec, status):
    gate = f"until [ {INDEX} = 0 -o -e gate ]; do sleep 0.05; done"
    number = start(fresh, f"{gate}; {script}", **indexed(4), **spec)
    wait_for("the second task", (fresh.folder / f"n-{number}-1").exists)
    fresh.kill_daemon()
    (fresh.folder / "gate").touch()
    assert (fresh.wait(number), attempts(fresh, number, 4)) == (status, [1, 1, 0, 0])


@pytest.mark.parametrize(("script", "delay"), [("sleep 0.3", 0), ("false", 300), ("sleep 99", 0)])
def test_the_deadline_is_the_whole_jobs(station, script, delay):
    assert (
        station.wait(
            start(station, script, delay, completions=9, backoffLimit=9, activeDeadlineSeconds=1)
        )
        == 124
    )


def test_the_deadline_survives_a_restart(fresh):
    number = start(fresh, "false", 300, activeDeadlineSeconds=2)
    wait_for(
        "the failure", lambda: fresh.codes(number) == ["BackOff"] or fresh.row(number)["ended"]
    )
    fresh.kill_daemon()
    assert fresh.wait(number) == 124


def test_a_pods_deadline_fails_one_attempt(station):
    template = pod("", container(f"{ATTEMPT} [ $n = 2 ] || sleep 99"), activeDeadlineSeconds=1)
    assert station.wait(submit(station, job("j", template))) == 0


def test_without_completions_one_success_is_the_jobs(station):
    number = start(station, "[ $BERTH_ARRAY_INDEX = 1 ]", 300, parallelism=3)
    assert (station.wait(number), attempts(station, number, 3)) == (0, [1, 1, 1])


VALID = [
    *(spec for _, spec, _, _ in CASES.values()),
    failing(),
    failing(exits("FailJob", 0, 1, operator="NotIn", containerName="main")),
    failing({"action": "FailJob", "onPodConditions": [{"type": "ConfigIssue", "status": "False"}]}),
    {"completionMode": "Indexed"} | succeeding({"succeededIndexes": "0"}),
    indexed(2) | succeeding({"succeededIndexes": ""}, {"succeededCount": 0}),
    indexed(2, backoffLimitPerIndex=0, maxFailedIndexes=2),
]
INVALID = [
    ({"backoffLimit": -1}, "backoffLimit"),
    ({"completionMode": "indexed"}, "completionMode"),
    (failing(exits("Retry", 1)), "action"),
    (failing(exits("FailIndex", 1)), "rules[0].action is FailIndex"),
    (failing(exits("Ignore", 0)), "cannot hold 0"),
    (failing(exits("Ignore", 2, 1)), "rising order"),
    (failing(exits("Ignore", 1, 1)), "none twice"),
    (failing(exits("Ignore")), "values"),
    (failing(exits("Ignore", 1, operator="Is")), "operator"),
    (failing(exits("Ignore", 1, containerName="absent")), "names no container"),
    (failing(exits("Ignore", 1) | DISRUPTED), "exactly one"),
    (failing({"action": "Ignore"}), "exactly one"),
    (failing({"action": "Ignore", "onPodConditions": [{"type": "A", "status": "Yes"}]}), "status"),
    (failing(*[exits("Ignore", 1)] * 21), "rules"),
    (failing() | {"podReplacementPolicy": "TerminatingOrFailed"}, "must be Failed"),
    (failing() | {"restartPolicy": "OnFailure"}, "needs restartPolicy: Never"),
    (succeeding({"succeededCount": 1}), "successPolicy needs completionMode"),
    (indexed(3) | succeeding(), "rules"),
    (indexed(3) | succeeding({}), "needs succeededIndexes or succeededCount"),
    (indexed(3) | succeeding({"succeededCount": 4}), "more than its 3"),
    (indexed(3) | succeeding({"succeededIndexes": "0", "succeededCount": 2}), "more than its 1"),
    *(
        (indexed(3) | succeeding({"succeededIndexes": text}), "not a rising list")
        for text in ("3", "1,0", "0-1,1", "1-1", "0-1-2", "0, 1", "a")
    ),
]


def manifest(spec):
    spec = dict(spec)
    template = pod("", container("true"), restartPolicy=spec.pop("restartPolicy", "Never"))
    return job("j", template, **spec)


@pytest.mark.parametrize(("spec", "said"), INVALID)
def test_a_bad_policy_is_refused_with_its_place(station, spec, said):
    with pytest.raises(InputError, match=r"manifest\.json") as refused:
        new_job_of(station, manifest(spec))
    assert said in str(refused.value)


def test_an_api_server_agrees_on_which_are_valid(cluster, station):
    def create(spec):
        cluster.api.request(
            "POST", "/apis/batch/v1/namespaces/default/jobs?dryRun=All", manifest(spec)
        )

    for spec in VALID:
        create(spec)
        new_job_of(station, manifest(spec))
    for spec, _ in INVALID:
        with pytest.raises(Rejected, match="422"):
            create(spec)
