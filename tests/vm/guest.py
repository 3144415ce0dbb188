"""The virtual machine: QEMU without KVM, which shares this Python and is reached by real logins."""

import compileall
import json
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import fake_nvml
from tests.support.processes import Child
from tests.vm import image

ROOT = Path(__file__).parents[2]
RELEASE = "e3ddafa"
CARDS = [
    {"uuid": fake_nvml.uuid(bus), "bus": bus, "minor": minor, "file": f"/dev/nvidia{minor}"}
    for bus, minor in ((1, 1), (2, 0))
]
"""As on real machines, the files are not numbered in the order of the addresses."""

_SITE = f"/opt/berth/lib/python{sysconfig.get_python_version()}/site-packages"
_MOUNT = "9p ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000"
_MOUNT += ",x-systemd.after=systemd-modules-load.service 0 0"
_SET_UP = f"""
echo 9pnet_virtio > /etc/modules-load.d/shares.conf
mount --all --mkdir
{Path(sys.executable).resolve()} -m venv --without-pip /opt/berth
echo /mnt/packages > {_SITE}/shared.pth
printf '#!/bin/sh\\nexec /opt/berth/bin/python -P -m berth "$@"\\n' > /usr/local/bin/berth
chmod 755 /usr/local/bin/berth
cp /mnt/stage/lib*.so.1 /usr/lib/
echo FAKE_GPUS=/etc/gpus >> /etc/environment
echo DefaultEnvironment=FAKE_GPUS=/etc/gpus >> /etc/systemd/system.conf
printf 'c! /dev/nvidia%s 666 - - - 195:%s\\n' 0 0 1 1 ctl 255 > /etc/tmpfiles.d/nvidia.conf
systemd-tmpfiles --create --boot nvidia.conf
systemctl mask user@0.service
systemctl daemon-reexec
"""


class Guest:
    """2 GiB, and two cores of two threads. Its disk is thrown away."""

    def __init__(self, folder, cgroup_version):
        self._folder, self.cgroup_version = folder, cgroup_version
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]

    def __enter__(self):
        image.build()
        shares = {"/mnt/stage": self._stage(), "/mnt/packages": sysconfig.get_path("purelib")}
        if sys.base_prefix != "/usr":  # That one must be the guest's own version, Debian 12's.
            shares[sys.base_prefix] = sys.base_prefix
        self._qemu = Child(self._command(shares.values()), self._folder / "console")
        try:
            self._await_boot()
            table = "".join(f"share{n} {at} {_MOUNT}\n" for n, at in enumerate(shares))
            self.run("root", "cat >> /etc/fstab", table)
            self.run("root", _SET_UP)
            self.set_gpus(*CARDS)
            self.install("new")
        except BaseException:
            self._qemu.stop()
            raise
        return self

    def __exit__(self, *_):
        self._qemu.stop()

    def install(self, which):
        """As `pip install -U` would: the "old" release, or the "new" working tree."""
        self.run("root", f"rm -rf {_SITE}/berth; tar -C {_SITE} -xf /mnt/stage/{which}.tar")

    def set_gpus(self, *cards):
        script = "cat > /etc/gpus.new; chmod 666 /etc/gpus.new; mv /etc/gpus.new /etc/gpus"
        self.run("root", script, fake_nvml.describe(cards))

    def reboot(self):
        boot = self.out("root", "cat /proc/sys/kernel/random/boot_id")
        self.run("root", "systemctl reboot", check=False)
        self._await_boot(f"! grep {boot} /proc/sys/kernel/random/boot_id")

    def run(self, user, script, given="", *, check=True):
        """Logs in, runs it, and logs out."""
        done = subprocess.run(
            self._ssh(user, script), input=given, capture_output=True, text=True, timeout=300
        )
        assert not (check and done.returncode), f"{script}\n{done.stdout}\n{done.stderr}"
        return done

    def out(self, user, script):
        return self.run(user, script).stdout.strip()

    def json(self, user, command):
        return json.loads(self.out(user, f"berth {command} -o json"))

    def until(self, condition):
        script = f"until {condition}; do sleep 1; done"
        self.run("root", f"timeout 240 sh -c {shlex.quote(script)}")

    @contextmanager
    def logged_in(self, user):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(self._ssh(user, "echo; cat"), **pipes) as session:
            session.stdout.readline()
            yield

    def _ssh(self, user, script):
        options = "BatchMode=yes StrictHostKeyChecking=no UserKnownHostsFile=/dev/null"
        options += " LogLevel=error ConnectTimeout=20 KexAlgorithms=curve25519-sha256"
        if user == "root":  # Its logins are not under test, and each takes seconds.
            options += f" ControlMaster=auto ControlPersist=300 ControlPath={self._folder}/root"
            options += " ServerAliveInterval=10"
        flags = [f"-o{each}" for each in options.split()]
        where = "-p", str(self._port), f"{user}@127.0.0.1"
        return ["ssh", "-F/dev/null", "-i", image.KEY, *flags, *where, f"set -e; {script}"]

    def _await_boot(self, condition="true"):
        deadline = time.monotonic() + 400
        while self.run("root", condition, check=False).returncode:
            self._qemu.assert_running()
            assert time.monotonic() < deadline, self._qemu.log.read_text()[-3000:]
            time.sleep(1)
        self.run("root", "systemctl is-system-running --wait", check=False)

    def _stage(self):
        (stage := self._folder / "stage").mkdir(0o755)
        old = subprocess.check_output(["git", "-C", ROOT, "archive", f"{RELEASE}:src"])
        (self._folder / "old").mkdir()
        subprocess.run(["tar", "-C", self._folder / "old", "-x"], input=old, check=True)
        shutil.copytree(ROOT / "src", self._folder / "new")
        for which in ("old", "new"):
            compileall.compile_dir(self._folder / which, quiet=1)
            shutil.make_archive(stage / which, "tar", self._folder / which, "berth")
        for library in fake_nvml.libraries().glob("*.so.1"):
            shutil.copy(library, stage)
        return stage

    def _command(self, shares):
        kernel = "root=/dev/vda rw console=ttyS0 quiet mitigations=off fsck.mode=skip"
        kernel += " tsc=reliable nowatchdog cryptomgr.notests"
        kernel += f" systemd.unified_cgroup_hierarchy={int(self.cgroup_version == 2)}"
        options = {
            "accel": "tcg,thread=single",  # With more threads than free cores, all of them spin.
            "cpu": "Nehalem",  # The plainest that NumPy runs on, and one whose threads Linux sees.
            "smp": "4,cores=2,threads=2",
            "m": "2G",
            "kernel": image.KERNEL,
            "initrd": image.INITRD,
            "append": kernel,
            "drive": f"file={image.DISK},format=raw,if=virtio,snapshot=on",
            "nic": f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{self._port}-:22",
            "display": "none",
            "serial": "stdio",
        }
        words = [word for name, value in options.items() for word in (f"-{name}", value)]
        for n, path in enumerate(shares):
            words += (
                "-virtfs",
                f"local,path={path},mount_tag=share{n},security_model=none,readonly=on",
            )
        return ["qemu-system-x86_64", "-nodefaults", *words]
