"""Paths, scratch space and manifests' volumes, as a job sees them."""

import json
import os
import signal

import pytest

from berth.machine import bubblewrap
from tests.host.volumes.test_paths import hanging_stat
from tests.support.csi_driver import require_mounts, require_namespaces
from tests.support.processes import wait_for
from tests.support.workstation import CPUS, Station


@pytest.fixture(autouse=True)
def _namespaces():
    require_namespaces()


@pytest.fixture
def source(station, request):
    (folder := station.folder / f"source {request.node.name}".replace("/", "")).mkdir()
    (folder / "file").write_text("hello\n")
    return folder


def output(station, script, *flags):
    job = station.submit(script, *flags)
    return station.wait(job), station.log(job)


def pod(volumes, *containers, **spec):
    def container(number, script, mounts):
        command = ["sh", "-c", script]
        return {"name": f"c{number}", "image": "x", "command": command, "volumeMounts": mounts}

    listed = [container(number, *each) for number, each in enumerate(containers)]
    spec |= {"initContainers": listed[:-1], "containers": listed[-1:], "volumes": volumes}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}


def apply(station, *objects):
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    return station.berth("apply", "-f", "-", given=json.dumps(listed))


@pytest.mark.parametrize("target", ["/berth-test-data/in", "/usr/berth-test-data", "/mnt"])
def test_a_path_shows_at_its_target_and_the_host_gains_no_folder(station, source, target):
    script = f"cat {target}/file && echo new > {target}/new && touch here"
    assert output(station, script, "-v", f"{source.name}:{target}") == (0, "hello\n")
    assert (source / "new").read_text() == "new\n"
    assert not os.path.lexists(f"{target}/file")
    assert target == "/mnt" or not os.path.lexists(target)


def test_a_mount_inside_another_leaves_that_ones_source_alone(station, source):
    flags = "-v", f"{source}:/a", "-v", f"{source}/file:/a/deep/copy:ro"
    status, said = output(station, "cat /a/file /a/deep/copy; touch /a/lost", *flags)
    assert (status, said.count("hello"), "Read-only" in said) == (1, 2, True)
    assert [each.name for each in source.iterdir()] == ["file"]


def test_read_only_holds_and_scratch_has_its_size(station, source):
    assert "Read-only" in output(station, "touch /a/x", "-v", f"{source}:/a:ro")[1]
    script = "head -c 900k /dev/zero > /scratch/a && echo ok && head -c 900k /dev/zero > /scratch/b"
    status, said = output(station, script, "--scratch", "1M")
    assert (status, said.startswith("ok"), "No space" in said) == (1, True, True)


@pytest.mark.parametrize(
    ("command", "status"), [("absent", 127), ("/a/absent", 127), ("/a/file", 126), ("/a", 126)]
)
def test_a_command_that_cannot_start_has_a_shells_status(station, source, command, status):
    assert (
        station.wait(station.berth("run", "-d", "-v", f"{source}:/a", command).stdout.strip())
        == status
    )


@pytest.mark.parametrize(
    ("leads_to", "said"), [("/a", "same place"), ("/", "same place"), ("link", "symbolic links")]
)
def test_a_target_that_is_a_link_hides_no_other_mount(station, source, leads_to, said):
    (link := source / "link").symlink_to(leads_to)
    status, log = output(station, "true", "-v", f"{source}:/a", "-v", f"{source}:{link}")
    assert (status, said in log) == (126, True)


def test_a_signal_reaches_the_job_which_may_handle_it(station):
    script = "trap 'sleep 0.2; exit 7' INT; echo up; while :; do sleep 0.05; done"
    client = station.spawn("run", "--scratch", "1M", "--", "sh", "-c", script)
    assert client.stdout.readline() == b"up\n"
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == 7


def test_a_manifests_volumes(station, source):
    volumes = [
        {"name": "host", "hostPath": {"path": str(source)}},
        {"name": "disk", "emptyDir": None},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "map", "configMap": {"name": "m", "items": [{"key": "k", "path": "in/k"}]}},
        {"name": "secret", "secret": {"secretName": "s", "defaultMode": 0o400}},
    ]
    mounts = [{"name": each["name"], "mountPath": f"/v/{each['name']}"} for each in volumes]
    script = (
        "cd /v; cat host/file disk/a shm/b map/in/k secret/k; stat -c %a secret/k; ! touch map/x"
    )
    first = "echo disk > /v/disk/a; echo shm > /v/shm/b; ! test -e /v/host", mounts[1:3]
    objects = [
        {"kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"k": "map\n", "other": ""}},
        {"kind": "Secret", "metadata": {"name": "s"}, "data": {"k": "c2VjcmV0Cg=="}},
    ]
    objects = [{"apiVersion": "v1", **each} for each in objects]
    job = apply(station, pod(volumes, first, (script, mounts)), *objects).stdout.split()[0]
    assert station.wait(job) == 0
    assert station.log(job).split()[:6] == ["hello", "disk", "shm", "map", "secret", "400"]
    wait_for("its folders to go", lambda: not list(station.home.path.glob("volumes/runs/*")))


@pytest.mark.parametrize(
    ("host_path", "mount", "status", "said"),
    [
        ({}, {"subPath": "file"}, 0, "regular file"),
        ({}, {"subPath": "new/folder"}, 0, "directory"),
        ({"path": "/new", "type": "DirectoryOrCreate"}, {}, 0, "directory"),
        ({"path": "/new", "type": "FileOrCreate"}, {}, 0, "regular empty file"),
        ({"path": "/new"}, {}, 126, "/new: it does not exist"),
    ],
)
def test_what_is_made_if_it_is_missing(station, source, host_path, mount, status, said):
    path = f"{source}{host_path.get('path', '')}"
    volumes = [{"name": "v", "hostPath": {**host_path, "path": path}}]
    mounts = [{"name": "v", "mountPath": "/v", **mount}]
    job = apply(station, pod(volumes, ("stat -c %F /v", mounts))).stdout.split()[0]
    assert (station.wait(job), said in station.log(job)) == (status, True)


def test_one_key_of_a_config_map_is_mounted_as_a_file(station):
    data = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"k": "hi"}}
    mounts = [{"name": "v", "mountPath": "/etc/berth-test.conf", "subPath": "k"}]
    reader = pod([{"name": "v", "configMap": {"name": "m"}}], ("cat /etc/berth-test.conf", mounts))
    job = apply(station, reader, data).stdout.split()[0]
    assert (station.wait(job), station.log(job)) == (0, "hi")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-v", "/tmp"], "is not SOURCE:TARGET"),
        (["-v", "/tmp:relative"], "TARGET absolute"),
        (["-v", "missing:/a"], "missing: no such file"),
        (["-v", ".:/"], "plain path below /"),
        (["-v", ".:/scratch", "--scratch", "1M"], "mounted on twice"),
        (["-v", ".:/a", "-v", ".://a/"], "mounted on twice"),
        (["-v", "claim=none:/a"], 'you have no volume "none"'),
    ],
)
def test_bad_flags_are_refused_with_the_reason(station, flags, cause):
    result = station.berth("run", "-d", *flags, "true")
    assert (result.exit_code != 0, cause in result.stderr) == (True, True)


@pytest.mark.parametrize(
    ("volume", "mount", "cause"),
    [
        ({"configMap": {"name": "m"}}, {}, 'the ConfigMap "m", which the input lacks'),
        ({"hostPath": {"path": "/a\0b"}}, {}, "NUL"),
        ({"nfs": {}}, {}, "is not a hostPath"),
        ({"emptyDir": {}}, {"name": "other"}, "is not under `volumes`"),
        ({"emptyDir": {}}, {"subPath": "../x"}, 'without ".."'),
        ({"emptyDir": {"sizeLimit": "big"}}, {}, "bad size"),
    ],
)
def test_bad_manifests_are_refused_with_the_reason(station, volume, mount, cause):
    mounts = [{"name": "v", "mountPath": "/v", **mount}]
    assert cause in apply(station, pod([{"name": "v", **volume}], ("true", mounts))).stderr


def test_a_mount_that_goes_while_bubblewrap_is_tried_does_not_refuse_a_job(tmp_path, monkeypatch):
    require_mounts()
    (point := tmp_path / "point").mkdir()
    (program := tmp_path / "bwrap").write_text(
        f"#!/bin/sh\n[ -e {point} ] || exit 0\n"
        f"mount --bind {point} {point}; umount -l {point}; rmdir {point}; exit 1\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert bubblewrap.probe(os.geteuid(), os.getegid()) == bytes(program)
    program.write_text("#!/bin/sh\necho forbidden >&2; exit 1\n")
    with pytest.raises(OSError, match=r"cannot run here \(forbidden\)"):
        bubblewrap.probe(os.geteuid(), os.getegid())


def test_without_bubblewrap_only_jobs_with_volumes_are_refused():
    with Station(PATH="/nonexistent") as bare:
        refused = bare.berth("run", "-d", "--scratch", "1M", "/bin/true")
        assert "bubblewrap is not installed" in refused.stderr
        assert bare.wait(bare.berth("run", "-d", "/bin/true").stdout.strip()) == 0


def test_a_path_that_hangs_holds_up_only_its_own_job(tmp_path):
    with Station(PATH=hanging_stat(tmp_path)) as station:
        stuck = station.submit("true", "-v", f"{tmp_path}:/data", "--cpus", CPUS)
        wait_for("the probe", (tmp_path / "asked").exists)
        assert station.wait(station.submit("true", "--cpus", CPUS)) == 0
        assert station.why(stuck) == f"its path {tmp_path} does not answer"
        (tmp_path / "up").touch()
        assert station.wait(stuck) == 0


def test_a_file_of_storage_classes_may_take_one_mebibyte(station):
    def create(size):
        station.home.storage_classes.write_text("usual: {socket: /csi.sock}\n".ljust(size, "#"))
        return station.berth("volumes", "create", "v", "--size", "1G", "--class", "other").stderr

    station.json("queue")
    under, past = create(1 << 20), create((1 << 20) + 1)
    station.home.storage_classes.unlink()
    assert 'needs a storage class "other"' in under
    assert "larger than the limit of 1 MiB" in past


def test_a_command_has_at_most_256_mounts(station):
    def mounting(count):
        volumes = [{"name": "v", "emptyDir": {}}]
        mounts = [{"name": "v", "mountPath": f"/berth-test-data/{n}"} for n in range(count)]
        return apply(station, pod(volumes, ("true", mounts)))

    station.berth("cordon")  # `benchmarks.limits` also runs it, which takes seconds.
    assert "at most 256 mounts" in mounting(257).stderr
    assert mounting(256).exit_code == 0
