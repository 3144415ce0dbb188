"""A Debian disk with systemd, its kernel and a key to log in with, cached in `.tools/vm/`.

`python -m tests.vm.image` builds them. That needs root, `mmdebstrap` and a Debian mirror.
"""

import hashlib
import shutil
import subprocess
from pathlib import Path

from tests.support.binaries import TOOLS

FOLDER = (TOOLS / "vm").resolve()
DISK, KERNEL, INITRD, KEY = (FOLDER / name for name in ("disk", "vmlinuz", "initrd.img", "key"))
USERS = "ada", "bob", "cleo", "dan", "eve"
"""Each test of lingering needs a user who has never lingered."""

_PACKAGES = """
    linux-image-amd64 systemd-sysv udev dbus dbus-user-session libpam-systemd polkitd
    openssh-server iproute2 procps libsqlite3-0 libffi8 libreadline8 python3
"""
_BEFORE_PACKAGES = """
mkdir -p "$1/etc/initramfs-tools/conf.d"
printf 'MODULES=list\\nCOMPRESS=gzip\\nRESUME=none\\n' > "$1/etc/initramfs-tools/conf.d/small"
printf 'virtio_pci\\nvirtio_blk\\next4\\n' > "$1/etc/initramfs-tools/modules"
"""
_SET_UP = f"""
for user in {" ".join(USERS)}; do useradd --create-home --password '*' $user; done
chmod 755 /root
echo guest > /etc/hostname
echo '/dev/vda / ext4 rw 0 0' > /etc/fstab
echo 'AuthorizedKeysFile /etc/ssh/tests.pub' > /etc/ssh/sshd_config.d/tests.conf
sed -i /pam_motd/d /etc/pam.d/sshd
printf '[Match]\\nType=ether\\n[Network]\\nAddress=10.0.2.15/24\\n' > /etc/systemd/network/a.network
systemctl enable systemd-networkd
systemctl mask getty.target e2scrub_reap.service timers.target systemd-networkd-wait-online
"""


def build():
    receipt = FOLDER / "built"
    wanted = hashlib.sha256((_PACKAGES + _BEFORE_PACKAGES + _SET_UP).encode()).hexdigest()
    if receipt.exists() and receipt.read_text() == wanted:
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    root = FOLDER / "root"
    _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", KEY)
    _run(
        "mmdebstrap",
        "--quiet",
        "--variant=minbase",
        f"--include={','.join(_PACKAGES.split())}",
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=force-confold",
        "--dpkgopt=path-exclude=/lib/modules/*/kernel/drivers/gpu/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        f"--setup-hook={_BEFORE_PACKAGES}",
        "bookworm",
        root,
    )
    _run("chroot", root, "sh", "-ec", _SET_UP)
    shutil.copy(f"{KEY}.pub", root / "etc/ssh/tests.pub")
    for wanted_file in (KERNEL, INITRD):
        shutil.copy(next(Path(root, "boot").glob(f"{wanted_file.name}-*")), wanted_file)
    _run("mke2fs", "-q", "-t", "ext4", "-d", root, DISK, "2G")
    shutil.rmtree(root)
    receipt.write_text(wanted)


def _run(*command):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    build()
