"""The shared daemon under systemd."""

import shlex

import pytest

from tests.support.fake_nvml import uuid
from tests.vm.guest import CARDS

pytestmark = pytest.mark.timeout(900)

LOOK = """
echo "cards $CUDA_VISIBLE_DEVICES $BERTH_GPU_UUIDS"
printf opens; for file in /dev/nvidia[01] /dev/nvidiactl /dev/nvidia-caps/*; do
    [ ! -e $file ] || (: < $file) 2>&1 | grep -q "not permitted" || printf " %s" ${file##*/}
done; echo
taskset -pc 0-3 $$ > /dev/null; echo cpus $(taskset -pc $$ | cut -d: -f2)
echo cgroup $(grep -E '^0::|:memory:' /proc/self/cgroup | head -1 | cut -d: -f3)
"""
"""Only the device controller gives EPERM. Without a driver, the others have "no such device"."""


def submit(guest, user, flags, script):
    return guest.out(user, f"berth run -d {flags} -- sh -c {shlex.quote(script)}")


def hold(guest, user, flags, first=":", then=":"):
    """A job that has started, with what `first` printed, by the first word of each line."""
    name, gate = "/var/tmp/up-$BERTH_JOB_ID", "/run/gates/$BERTH_JOB_ID"
    wait = f"cat {gate}"
    first = f"mkfifo {gate}; {first}"
    job = submit(
        guest, user, flags, f"({first}) > {name}.new; mv {name}.new {name}; {wait}; {then}"
    )
    guest.until(f"[ -e /var/tmp/up-{job} ]")
    lines = guest.out("root", f"cat /var/tmp/up-{job}").splitlines()
    return job, {key: words for key, *words in map(str.split, lines)}


def finish(guest, *jobs):
    """A job that has ended holds its gate no longer, so that is opened without waiting."""
    opened = "".join(f": <> /run/gates/{job}; " for job in jobs)
    return guest.run("root", f"{opened}berth wait {' '.join(jobs)}", check=False)


def restart(guest, how="systemctl restart berth"):
    guest.run("root", f"touch /var/tmp/asked; {how}")
    guest.until("[ /var/lib/berth/socket -nt /var/tmp/asked ]")


@pytest.fixture(scope="module", autouse=True)
def _prepared(guest):
    """Users' managers play no part here, and slow every login."""
    guest.run("root", "mkdir -m 777 /run/gates; systemctl mask user@.service")


@pytest.fixture
def shared(guest):
    """With the daemon installed, which the test of the upgrade has done if it ran."""
    if guest.run("root", "test -e /var/lib/berth/shared", check=False).returncode:
        restart(guest, "berth daemon install")
    return guest


def test_the_machine_has_systemd_threads_and_its_version_of_cgroups(guest):
    siblings = "cat /sys/devices/system/cpu/cpu0/topology/thread_siblings_list"
    found = guest.out("root", f"cat /proc/1/comm; {siblings}; stat -fc %T /sys/fs/cgroup").split()
    assert found == ["systemd", "0-1", "cgroup2fs" if guest.cgroup_version == 2 else "tmpfs"]


def test_jobs_survive_an_upgrade_from_the_last_release(guest):
    guest.install("old")
    restart(guest, "berth daemon install")
    old, _ = hold(guest, "ada", "--gpus 1 --cpus 1 -m 100M", then="echo still here; exit 3")
    queued = submit(guest, "bob", "--gpus 2 --cpus 1 -m 100M", LOOK)
    guest.install("new")
    restart(guest)
    new, seen = hold(guest, "bob", "--gpus 1 --cpus 1 -m 100M --priority 9", LOOK)
    assert (seen["cards"], seen["opens"]) == (["0", uuid(2)], ["nvidia0", "nvidiactl"])
    restart(guest, "berth daemon install")
    assert finish(guest, new, old).returncode == 3
    assert guest.out("ada", f"berth logs {old}") == "still here"
    assert "opens nvidia0 nvidia1" in guest.out("bob", f"berth wait {queued}; berth logs {queued}")


def test_two_users_are_held_to_their_cores_memory_and_cards(shared):
    shared.run("root", "echo KillUserProcesses=yes >> /etc/systemd/logind.conf")
    shared.run("root", "systemctl restart systemd-logind")
    hog = "tail /dev/zero"
    first, ada = hold(
        shared, "ada", "--gpus 1 --cpus 2 -m 100M", f"{LOOK} echo user $(id -un)", hog
    )
    second, bob = hold(shared, "bob", "--gpus 1 --cpus 1 -m 200M", LOOK, hog)
    assert (ada["cards"], ada["opens"]) == (["0", uuid(1)], ["nvidia1", "nvidiactl"])
    assert (bob["cards"], bob["opens"]) == (["0", uuid(2)], ["nvidia0", "nvidiactl"])
    assert (ada["user"], ada["cpus"], bob["cpus"]) == (["ada"], ["0,1"], ["2"])

    scope = ada["cgroup"][0].split("/")[2]
    assert shared.out("root", f"systemctl show --value -p Delegate {scope}") == "yes"
    made = "find /sys/fs/cgroup -type d -name 'berth-*' ! -name '*.scope' ! -path '*/cpuset/*'"
    assert {path.split("/")[-2] for path in shared.out("root", made).split()} == {scope}

    # Their users have logged out. The limits must also outlast systemd's reloading and the daemon.
    restart(shared, "systemctl daemon-reload; systemctl kill -s KILL --kill-whom=main berth")
    for job, size in ((first, 100), (second, 200)):
        done = finish(shared, job)
        assert (done.returncode, f"more than its {size} MiB" in done.stderr) == (137, True)
    assert shared.json("ada", f"explain {first}")["jobs"][0]["used"]["peakMemoryBytes"] == 100 << 20
    shared.until(f"! systemctl is-active --quiet {scope}")
    assert "\nopens nvidiactl\n" in shared.out("bob", f"berth run -m 64M sh -c {shlex.quote(LOOK)}")


def test_a_job_is_not_blamed_when_the_machine_runs_out_of_memory(shared):
    """SysRq calls the machine's OOM killer. Really filling the memory thrashes for minutes."""
    job, _ = hold(shared, "ada", "-m 500M", "echo 1000 > /proc/$$/oom_score_adj")
    shared.run("root", "echo f > /proc/sysrq-trigger")
    done = shared.run("ada", f"berth wait {job}", check=False)
    assert (done.returncode, "ran out of memory; it used" in done.stderr) == (137, True), (
        done.stderr
    )


def test_the_doctor_passes_every_check(shared):
    checks = shared.json("ada", "doctor --gpus")["checks"]
    assert [each for each in checks if each["result"] != "ok"] == []
    assert sum(each["name"] == "files" for each in checks) == 5


def test_a_job_can_open_only_its_own_mig_instance(shared):
    """The driver's two tables in /proc are covered with copies that have its entries."""
    shared.run(
        "root",
        """
        sed '1a 508 nvidia-caps' /proc/devices > /run/devices
        mount --bind /run/devices /proc/devices
        mount -t tmpfs none /proc/driver; mkdir /proc/driver/nvidia-caps /dev/nvidia-caps
        printf 'gpu1/%s/access %s\\n' gi1 3 gi1/ci0 4 gi2 5 gi2/ci0 6 \\
            > /proc/driver/nvidia-caps/mig-minors
        for n in 3 4 5 6; do mknod -m 444 /dev/nvidia-caps/nvidia-cap$n c 508 $n; done
        """,
    )
    instances = [{"uuid": uuid(gi, "MIG"), "gi": gi, "memory": 5000 * gi} for gi in (1, 2)]
    shared.set_gpus(CARDS[0] | {"mig": instances})
    job, seen = hold(shared, "ada", "--gpu-memory 8G --cpus 1 -m 64M", LOOK)
    assert seen["cards"] == [uuid(2, "MIG")] * 2
    assert seen["opens"] == ["nvidia1", "nvidiactl", "nvidia-cap5", "nvidia-cap6"]
    finish(shared, job)
    shared.set_gpus(*CARDS)


def test_the_jobs_scope_takes_a_drop_in_and_can_be_stopped(shared):
    job, seen = hold(shared, "ada", "-m 64M", LOOK)
    drop_in = "/etc/systemd/system/berth-jobs-.scope.d"
    shared.run("root", f"mkdir {drop_in}; cat > {drop_in}/a.conf", "[Scope]\nMemoryMax=150M\n")
    shared.run("root", f"systemctl daemon-reload; systemctl stop {seen['cgroup'][0].split('/')[2]}")
    assert finish(shared, job).returncode == 125
    done = shared.run("ada", "berth run -m 1G -- tail /dev/zero", check=False)
    shared.run("root", f"rm -r {drop_in}")
    assert (done.returncode, "a cgroup above the job" in done.stderr) == (137, True), done.stderr


def test_a_reboot_ends_what_runs_and_keeps_the_queue(shared):
    script = "trap 'echo saved; exit 0' TERM; touch /var/tmp/trapped; sleep 999 & wait"
    running = submit(shared, "ada", "--cpus 4 -m 64M", script)
    shared.until("[ -e /var/tmp/trapped ]")
    waiting = submit(shared, "bob", "--array 1-3 -m 64M", "cat /proc/sys/kernel/random/boot_id")
    shared.reboot()
    shared.until("berth queue")  # Files' times are no guide, as the clock is set anew.
    boot = shared.out("root", "cat /proc/sys/kernel/random/boot_id")
    assert shared.out("bob", f"berth wait {waiting}; berth logs {waiting}.1") == boot
    row = shared.json("ada", f"explain {running}")["jobs"][0]
    assert (row["state"], row["message"].split(",")[0]) == ("lost", "the machine was shut down")
    assert "saved" in shared.out("ada", f"berth logs {running}")
