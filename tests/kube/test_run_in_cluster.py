"""`berth run --cluster`, with a real Job controller, Berth's scheduler, kubelet and containerd."""

import json
import signal
import subprocess

import pytest

from tests.support.command import BERTH, run
from tests.support.processes import wait_for
from tests.support.proxy import Proxy
from tests.support.rig import containers
from tests.support.scheduler import Scheduler

pytestmark = pytest.mark.skipif(
    bool(containers.why_unavailable()), reason=containers.why_unavailable() or ""
)


@pytest.fixture(scope="module")
def berth(control_plane):
    """Runs a command against that cluster, whose node has room for eight small pods."""
    writes = ["create", "get", "list", "patch", "delete"]
    user = control_plane.user_with(  # The rights that the manual gives.
        {"verbs": writes, "apiGroups": ["batch", ""], "resources": ["jobs", "services"]},
        {"verbs": ["get", "list"], "apiGroups": [""], "resources": ["pods", "pods/log", "events"]},
    )
    kubeconfig = control_plane.write_kubeconfig(user)
    with (
        control_plane.component("kube-controller-manager", "--controllers=job"),
        Scheduler(control_plane, listen=None),
        containers.container_node(control_plane, cpus=8),
    ):

        def command(name, *arguments):
            return run(name, "--kubeconfig", kubeconfig, *arguments)

        yield command
    control_plane.reset()


def submit(berth, script, *flags):
    result = berth("run", "-d", "--image", containers.IMAGE, *flags, "sh", "-c", script)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def rows(berth, *arguments):
    return json.loads(berth("queue", *arguments, "-o", "json").stdout)["jobs"]


def attached(server, *arguments):
    flags = "--kubeconfig", server.kubeconfig, "--image", containers.IMAGE
    streams = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*BERTH, "run", *flags, *arguments], text=True, **streams)


def test_output_streams_from_a_real_container_and_its_status_returns(
    berth, control_plane, tmp_path
):
    script = 'echo "$1 $A"; until [ -e /gate/open ]; do sleep 0.1; done; printf last >&2; exit 7'
    words = "sh", "-c", script, "sh", "$(BERTH_JOB_ID) $$"
    with attached(control_plane, "-v", f"{tmp_path}:/gate:ro", "-e", "A=a", *words) as client:
        try:
            assert client.stdout.readline() == "$(BERTH_JOB_ID) $$ a\n", client.stderr.read()
            ((state, node),) = [(it["state"], it["node"]) for it in rows(berth, "--name", "sh")]
        finally:
            (tmp_path / "open").touch()
        out, err = client.communicate(timeout=60)
    assert (state, node, out.strip(), client.returncode) == ("running", containers.NODE, "last", 7)
    assert f"runs on {containers.NODE}" in err


def test_a_broken_stream_loses_and_repeats_no_line(berth, control_plane, tmp_path):
    script = "echo a; echo a; until [ -e /gate/open ]; do sleep 0.1; done; echo b"
    with (
        Proxy(control_plane) as proxy,
        attached(proxy, "-v", f"{tmp_path}:/gate", "-n", "cut", "sh", "-c", script) as client,
    ):
        try:
            assert [client.stdout.readline() for _ in range(2)] == ["a\n"] * 2
            proxy.cut("follow=true")
            wait_for("a new stream", lambda: proxy.streams("follow=true&sinceTime"))
        finally:
            (tmp_path / "open").touch()
        assert (client.stdout.read(), client.wait(60)) == ("b\n", 0)


def test_gangs_arrays_limits_and_failures_end_as_on_one_machine(berth, control_plane):
    show = "echo $PET_NODE_RANK/$PET_NNODES $PET_MASTER_ADDR $(hostname)"
    gang = submit(berth, show, "--nodes", 2, "--name", "Ring 1")
    array = submit(
        berth, "echo $BERTH_ARRAY_INDEX; [ $BERTH_ARRAY_INDEX != 9 ]", "--array", "3,5,9"
    )
    late = submit(berth, "sleep 100", "--time", "2s", "--grace", "1s")
    missing = berth("run", "-d", "--image", containers.IMAGE, "no-such-program").stdout.strip()
    statuses = [berth("wait", job).exit_code for job in (gang, array, f"{array}.5", late, missing)]
    assert statuses == [0, 1, 0, 124, 127]
    assert berth("logs", gang).output.splitlines() == [
        f"{rank}: {rank}/2 {gang}-0.{gang} {gang}-{rank}" for rank in range(2)
    ]
    service = control_plane.api.get(f"/api/v1/namespaces/default/services/{gang}")
    pods = control_plane.api.items("/api/v1/pods")
    named = [
        it for it in pods if service["spec"]["selector"].items() <= it["metadata"]["labels"].items()
    ]
    assert [it["spec"]["subdomain"] for it in named] == [gang] * 2
    assert [berth("logs", f"{array}.{index}").stdout for index in (3, 9)] == ["3\n", "9\n"]
    assert [row["id"] for row in rows(berth, "--state", "failed", array)] == [f"{array}.9"]


def test_a_gang_waits_whole_says_why_and_is_cancelled(berth, control_plane):
    gang = submit(berth, "true", "--nodes", 3, "--cpus", 3)

    def reasons():
        (row,) = rows(berth, gang)
        return row["reasons"][0]["code"] == "Unschedulable" and (row["state"], row["tasks"])

    unmounted = submit(berth, "true", "-v", "/no/such:/data")
    wait_for("kubelet's word", lambda: "/no/such" in str(rows(berth, unmounted)[0]["reasons"]))
    assert wait_for("its reason", reasons) == ("waiting", 3)
    with attached(
        control_plane, "--grace", "1s", "-n", "left", "sh", "-c", "echo up; sleep 100"
    ) as client:
        assert client.stdout.readline() == "up\n"
        client.send_signal(signal.SIGINT)
        assert client.wait(60) == 130
    assert berth("cancel", gang, unmounted).exit_code == 0
    assert (berth("wait", gang).exit_code, berth("wait").exit_code in (0, 143)) == (143, True)
    assert [row["state"] for row in rows(berth, "--ended", "--name", "left")] == ["cancelled"]
    assert "does not work with --cluster" in berth("run", "--after", 1, "true").stderr
    assert "there is no job nobody" in berth("logs", "nobody").stderr
