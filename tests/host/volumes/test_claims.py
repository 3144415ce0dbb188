"""Claims, with real mounts and a driver that fails, hangs and lies."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
import urllib3
from msgspec.structs import replace

from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.jobs.values import CallerContext, JobPolicy, new_token
from berth.host.manifests.reader import read_jobs
from berth.machine.mounts import mounts_under
from berth.machine.processes import acting_as
from tests.support.csi_driver import CsiDriver, bind, require_mounts, unbind_all
from tests.support.processes import wait_for
from tests.support.workstation import CPUS, Station

DATA = "-v", "claim=data:/data"
UP = ["CreateVolume", "ControllerPublishVolume", "NodeStageVolume"]
DOWN = ["NodeUnstageVolume", "ControllerUnpublishVolume"]
PUBLISH, UNPUBLISH = "NodePublishVolume", "NodeUnpublishVolume"


@contextmanager
def storage(**options):
    """Every test must leave the driver idle, the table empty and no folder behind."""
    require_mounts()
    with Station() as station, CsiDriver(station, **options) as driver:
        assert station.berth("volumes", "create", "data", "--size", "1G").exit_code == 0
        yield station, driver
        rest(station, driver)
        assert driver.broken_rules == []
        assert "Traceback" not in station.home.daemon_log.read_text()


def rest(station, driver):
    def at_rest():
        rows = station.json("volumes")["volumes"]
        busy = any(row["jobs"] or row["running"] or row["blocked"] for row in rows)
        return not busy and driver.is_idle and not list(station.home.path.glob("volumes/*/*"))

    wait_for("every volume to be let go", at_rest)


def user_of(name, claims, **metadata):
    mounts = [{"name": each, "mountPath": f"/{each}"} for each in claims]
    spec = {
        "containers": [{"name": "c", "image": "x", "command": ["true"], "volumeMounts": mounts}],
        "volumes": [{"name": it, "persistentVolumeClaim": {"claimName": it}} for it in claims],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def apply(station, *objects):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    said = station.berth("apply", "-f", "-", given=listed).stdout
    return [line.split()[0] for line in said.splitlines()]


def shown(station, field, expected):
    def matches():
        [row] = station.json("volumes")["volumes"]
        return row if expected in str(row[field]) else None

    return wait_for(f"{expected!r} under {field}", matches)


@pytest.mark.parametrize(("stages", "up", "down"), [(True, UP, DOWN), (False, UP[:1], [])])
def test_a_volume_is_staged_once_for_all_its_jobs_and_keeps_its_files(stages, up, down):
    with storage(stages=stages) as (station, driver):
        first = station.hold(*DATA, first="echo kept > /data/file")
        assert "in use by job" in station.berth("volumes", "delete", "data").stderr
        if CPUS > 1:
            assert station.run(*DATA, "cat", "/data/file")[:2] == (0, b"kept\n")
        assert "mounted" in station.berth("volumes").stdout
        station.release(first)
        rest(station, driver)
        jobs = min(CPUS, 2)
        assert driver.calls == [*up, *[PUBLISH] * jobs, *[UNPUBLISH] * jobs, *down]
        assert (driver.volumes[0] / "file").read_text() == "kept\n"
        assert station.berth("volumes", "delete", "data").exit_code == 0
        wait_for("the deletion", lambda: not (driver.volumes or station.json("volumes")["volumes"]))


def test_unmounts_run_side_by_side_and_a_mount_waits_for_them_and_says_so():
    with storage() as (station, driver):
        slow = threading.Event()
        a = station.hold(*DATA)
        driver.faults[UNPUBLISH] += ["fail"] * 2 + [slow]
        station.release(a)
        wait_for("the slow unmount", lambda: driver.calls.count(UNPUBLISH) == 3)
        driver.faults[PUBLISH].append("fail")
        c = station.submit("true", *DATA)
        blocker = f"mount for job {c} waits for unmount for job {a}"
        assert shown(station, "blocked", blocker)["running"] == [f"unmount for job {a}"]
        wait_for("the job to name it", lambda: blocker in station.why(c))
        assert driver.calls.count(PUBLISH) == 1
        slow.set()
        assert station.wait(c) == 0
        rest(station, driver)

        if CPUS > 1:
            driver.faults[UNPUBLISH] += [slower := threading.Event(), slower]
            for job in [station.hold(*DATA), station.hold(*DATA)]:
                station.release(job)
            wait_for("two at once", lambda: len(shown(station, "state", "")["running"]) == 2)
            slower.set()


def test_a_publish_that_lands_after_its_deadline_and_its_job_is_undone():
    with storage(timeout=1) as (station, driver):
        driver.faults[PUBLISH].append(late := threading.Event())
        job = station.submit("touch ran", *DATA)
        assert shown(station, "blocked", "mount for job")["jobs"] == {job: "uncertain"}
        station.berth("cancel", job)
        assert station.wait(job) == 143
        wait_for("an attempt to undo it", lambda: UNPUBLISH in driver.calls)
        late.set()
        rest(station, driver)
        assert driver.calls[-3:] == [UNPUBLISH, *DOWN]
        assert not (station.folder / "ran").exists()


@pytest.mark.parametrize("call", [PUBLISH, UNPUBLISH])
def test_a_hung_volume_holds_up_only_its_own_jobs(call):
    with storage() as (station, driver):
        driver.faults[call].append(hung := threading.Event())
        stuck = station.submit("true", *DATA, "--cpus", CPUS)
        wait_for("the call to hang", lambda: call in driver.calls)
        station.berth("volumes", "create", "other", "--size", "1G")
        assert station.wait(station.submit("true", "--cpus", CPUS)) == 0
        assert station.wait(station.submit("true", "-v", "claim=other:/data")) == 0
        hung.set()
        assert station.wait(stuck) == 0


def test_a_gang_takes_no_room_until_its_volume_is_mounted():
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    group |= {"metadata": {"name": "g"}, "spec": {"minMember": 1}}
    member = user_of("member", ["data"], labels={"scheduling.x-k8s.io/pod-group": "g"})
    with storage() as (station, driver):
        driver.faults[PUBLISH].append(hung := threading.Event())
        [job] = apply(station, group, member)
        wait_for("the call to hang", lambda: PUBLISH in driver.calls)
        assert station.wait(station.submit("true", "--cpus", CPUS)) == 0
        assert 'its volume "data" is not mounted' in station.why(job)
        hung.set()
        assert station.wait(job) == 0


def test_claims_for_one_job_go_in_order_so_that_two_jobs_never_hold_one_each():
    spec = {"accessModes": ["ReadWriteOncePod"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": spec}
    x, y = ({**claim, "metadata": {"name": name}} for name in "xy")
    with storage() as (station, driver):
        driver.faults["CreateVolume"].append("fail")  # So the second job gets to one claim first.
        jobs = apply(station, x, y, user_of("first", "xy"))
        wait_for("the other to be mounted", lambda: PUBLISH in driver.calls)
        jobs += apply(station, user_of("second", "yx"))
        assert station.wait(*jobs) == 0


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_gets_all_its_attachments_or_none_so_that_two_never_hold_one_each(restart):
    def claims(names):
        return [word for name in names for word in ("-v", f"claim={name}:/{name}")]

    with storage(most_attached=2) as (station, _):
        for name in "abcd":
            station.berth("volumes", "create", name, "--size", "1G")
        first = station.hold(*claims("ab"))
        jobs = [station.submit("true", *claims(names)) for names in ("ac", "bd", "a")]
        if CPUS > 1:
            wait_for("the reason", lambda: "attaches 2 at most" in station.why(jobs[-1]))
        if restart:
            station.kill_daemon()
        station.release(first)
        assert station.wait(*jobs) == 0
        too_many = station.submit("true", *claims("abc"))
        assert station.wait(too_many) == 126
        assert "the job needs 3" in station.berth("explain", too_many).stdout


def gang_of(name, *claims, minimum=None):
    """A member for each string of claims, and then the group."""
    labels = {"scheduling.x-k8s.io/pod-group": name}
    members = [user_of(f"{name}-{n}", own, labels=labels) for n, own in enumerate(claims)]
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    group |= {"metadata": {"name": name}, "spec": {"minMember": minimum or len(claims)}}
    return [*members, group]


@contextmanager
def limited(most):
    if CPUS < 2:
        pytest.skip("a gang of two needs two CPUs")
    with storage(most_attached=most) as (station, _):
        for name in "abcd":
            station.berth("volumes", "create", name, "--size", "1G")
        yield station


def test_a_gang_that_needs_more_than_the_limit_fails_and_holds_up_nobody():
    with limited(1) as station:
        jobs = apply(station, *gang_of("g", "a", "b"))
        assert station.wait(station.submit("true", "-v", "claim=c:/c")) == 0
        assert sorted(map(station.wait, jobs)) in ([126, 126], [126, 143])
        for row in map(station.row, jobs):
            assert "attaches 1 at most, and the gang needs 2" in row["message"]
            assert row["started"] is None


def test_only_a_gangs_minimum_needs_its_attachments_at_once():
    with limited(2) as station:
        assert station.wait(*apply(station, *gang_of("g", "ab", "c", "d", minimum=2))) == 0


@pytest.mark.parametrize(
    ("most", "claims"), [(1, ["a", "b", "a"]), (2, ["c", "ab", "ab"]), (1, ["a", "b", "b"])]
)
def test_a_gang_starts_with_the_members_that_share_attachments(most, claims):
    with limited(most) as station:
        assert station.wait(*apply(station, *gang_of("g", *claims, minimum=2))) == 0


def test_a_gang_starts_without_a_member_whose_claim_cannot_be_mounted():
    if CPUS < 2:
        pytest.skip("a gang of two needs two CPUs")
    with storage() as (station, driver):
        station.berth("volumes", "create", "a", "--size", "1G")
        driver.faults["NodeStageVolume"].append("invalid")
        jobs = apply(station, *gang_of("g", "", "a", ["data"], minimum=2))
        statuses = list(map(station.wait, jobs))  # Either claim may meet the fault.
        assert (statuses[0], min(statuses[1:])) == (0, 0)


@pytest.mark.parametrize("restart", [False, True])
def test_two_gangs_never_hold_part_of_the_limit_each(restart):
    with limited(2) as station:
        first = station.hold("-v", "claim=a:/a", "-v", "claim=c:/c")
        pairs = zip(gang_of("g", "a", "b"), gang_of("h", "c", "d"), strict=True)
        jobs = apply(station, *(each for pair in pairs for each in pair))
        wait_for("the reason", lambda: "attaches 2 at most" in station.why(jobs[-1]))
        if restart:
            station.kill_daemon()
        station.release(first)
        assert station.wait(*jobs) == 0


def test_a_member_that_is_retried_before_its_gang_holds_no_attachment():
    *members, group = gang_of("g", "a", "b")
    for member in members:
        member["spec"]["restartPolicy"] = "OnFailure"
        member["spec"]["containers"][0]["command"] = ["false"]
    with limited(2) as station:
        (path := station.folder / "g.json").write_text(
            "\n---\n".join(map(json.dumps, [*members, group]))
        )
        new_jobs = [
            replace(new_job, spec=replace(new_job.spec, policy=JobPolicy(first_delay=delay)))
            for new_job, delay in zip(
                read_jobs([path], CallerContext.here(), False)[0], (0.5, 300), strict=True
            )
        ]
        request = protocol.Submit(new_token(), tuple(new_jobs))
        early, _ = Client(station.home).ask(request, protocol.Accepted).jobs
        wait_for("its turn", lambda: "enough of its gang" in station.why(early))
        assert station.wait(station.submit("true", "-v", "claim=c:/c", "-v", "claim=d:/d")) == 0
        station.berth("cancel", early)


def test_a_gang_that_shares_a_claim_for_one_job_fails():
    spec = {"accessModes": ["ReadWriteOncePod"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "x"}}
    with limited(2) as station:
        jobs = apply(station, claim | {"spec": spec}, *gang_of("g", "x", "x"))
        assert sorted(map(station.wait, jobs)) == [126, 143]
        assert "it is for one job at a time" in station.row(jobs[0])["message"]


def test_a_driver_that_lies_is_not_believed_and_nothing_is_deleted():
    with storage() as (station, driver):
        driver.faults[PUBLISH].append("lie")
        driver.chance = {UNPUBLISH: "lie"}.get
        assert station.wait(station.submit("echo kept > /data/file", *DATA)) == 0
        assert shown(station, "blocked", "still mounted")["state"] == "uncertain"
        station.berth("volumes", "prune")
        wait_for("another attempt", lambda: driver.calls.count(UNPUBLISH) > 1)
        assert DOWN[0] not in driver.calls
        driver.chance = {}.get
        station.berth("volumes", "prune")
        rest(station, driver)
        assert (driver.volumes[0] / "file").read_text() == "kept\n"


def test_a_call_that_must_not_be_repeated_fails_the_job_and_is_undone():
    with storage() as (station, driver):
        driver.faults["NodeStageVolume"].append("invalid")
        job = station.submit("true", *DATA)
        assert station.wait(job) == 126
        assert "NodeStageVolume: INVALID_ARGUMENT" in station.row(job)["message"]
        rest(station, driver)
        assert driver.calls == [*UP, *DOWN]


def test_a_teardown_that_must_not_be_repeated_waits_for_prune():
    with storage() as (station, driver):
        driver.faults[DOWN[0]].append("unimplemented")
        assert station.wait(station.submit("true", *DATA)) == 0
        assert "prune" in shown(station, "blocked", "UNIMPLEMENTED")["blocked"][0]
        time.sleep(0.6)  # Longer than the first pause after any other failure.
        assert driver.calls.count(DOWN[0]) == 1
        station.berth("volumes", "prune")


def test_the_folder_may_be_a_link_to_a_disk_whose_other_files_are_kept():
    require_mounts()
    with Station() as station, CsiDriver(station) as driver:
        (results := station.home.path / "disk/runs/0123abcd/results").mkdir(parents=True)
        (station.home.path / "volumes").symlink_to("disk")
        station.berth("volumes", "create", "data", "--size", "1G")
        assert station.wait(station.submit("true", *DATA)) == 0
        assert station.berth("volumes", "prune").exit_code == 0
        assert results.exists()
        wait_for("the teardown", lambda: driver.is_idle)


def test_a_new_daemon_keeps_a_running_jobs_mount_and_undoes_the_others():
    with storage() as (station, driver):
        job = station.hold(*DATA, then="echo late > /data/file")
        [target] = next(iter(driver.published.values()))
        station.kill_daemon()
        (unknown := target.parent.with_name("999") / "mount").mkdir(parents=True)
        bind(driver.volumes[0], unknown)
        station.json("volumes")
        wait_for("the unknown mount to go", lambda: not unknown.parent.exists())
        assert mounts_under(target)
        station.kill_daemon()
        station.release(job)
        assert station.wait(job) == 0
        assert (driver.volumes[0] / "file").read_text() == "late\n"


def test_prune_leaves_a_folder_with_a_mount_in_it():
    with storage() as (station, driver):
        (precious := station.folder / "precious").mkdir()
        (precious / "file").touch()
        (inner := station.home.path / "volumes/runs/berth-0ff/0/inner").mkdir(parents=True)
        bind(precious, inner)
        result = station.berth("volumes", "prune")
        assert (result.exit_code, f"{inner} is left" in result.stderr) == (1, True)
        driver.__exit__()
        assert station.berth("volumes", "prune").exit_code == 0
        assert (precious / "file").exists()


def test_manifests_bring_claims_and_an_ephemeral_one_goes_with_its_task():
    spec = "{accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}"
    manifest = f"""
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: results}}
spec: {spec}
---
apiVersion: batch/v1
kind: Job
metadata: {{name: work}}
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: unused
        command: [sh, -c, "mkdir /t/once /r/lock && sleep 0.2 && rmdir /r/lock && echo x >> /r/log"]
        volumeMounts: [{{name: r, mountPath: /r, subPath: a/b}}, {{name: t, mountPath: /t}}]
      volumes:
      - {{name: r, persistentVolumeClaim: {{claimName: results}}}}
      - {{name: t, ephemeral: {{volumeClaimTemplate: {{spec: {spec}}}}}}}
"""
    with storage() as (station, driver):
        assert station.berth("apply", "-f", "-", given=manifest).exit_code == 0
        assert station.wait() == 0
        wait_for("the ephemeral volumes to go", lambda: len(driver.volumes) == 1)
        assert (driver.volumes[0] / "a/b/log").read_text() == "x\nx\n"


def test_jobs_start_while_other_mounts_come_and_go():
    with storage() as (station, driver):
        job = station.submit("true", "--scratch", "1M", "--array", "1-60")
        waiter = station.spawn("wait", job)
        while waiter.poll() is None:
            (point := station.folder / "passing").mkdir()
            bind(driver.folder, point)
            time.sleep(0.003)
            unbind_all(point)
            point.rmdir()
        assert waiter.returncode == 0


def volumes_on_the_page(station, driver, uid):
    with driver.lock, acting_as(uid, uid, []):
        address, token = station.page()
    headers = {"Authorization": f"Bearer {token}"}
    picture = urllib3.request("GET", f"{address}page/picture", headers=headers, timeout=60).json()
    return sum(each["group"] == "volume" for each in picture["operations"])


def test_a_shared_daemons_users_reach_only_their_own_files_and_claims():
    require_mounts()
    with Station(BERTH_PAGE_PORT="0") as station, CsiDriver(station) as driver:
        station.home.shared_mark.touch()
        station.home.path.chmod(0o711)
        station.spawn("daemon", "serve", stderr=subprocess.DEVNULL)
        wait_for("the daemon", station.daemon_pid)
        (private := station.folder / "private").mkdir(0o700)
        # Other users may be unable to read this Python, so all that they need is loaded first.
        station.berth("volumes", "create", "data", "--size", "1G")
        station.wait(station.submit("true"))
        station.berth("page")
        with driver.lock, acting_as(54321, 54321, []):  # The driver is in this process too.
            assert station.json("volumes")["volumes"] == []
            station.berth("volumes", "create", "data", "--size", "1G")
            assert station.wait(station.submit("ls /p", "-v", f"{private}:/p")) == 2
            job = station.submit("id -u > /data/file; touch up; sleep 60", *DATA)
        wait_for("the job", (station.folder / "up").exists)
        [target] = next(iter(driver.published.values()))
        with acting_as(54322, 54322, []), pytest.raises(PermissionError):
            (target / "file").stat()
        assert (target / "file").read_text() == "54321\n"
        assert [volumes_on_the_page(station, driver, uid) for uid in (54321, 54322)] == [1, 0]
        station.berth("cancel", job)
        rest(station, driver)
