"""A real Slurm with made-up users and GPUs, in namespaces that have only a loopback interface.

It needs root, and Debian's slurmctld, slurmd, slurmdbd, slurm-client, mariadb-server and munge.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

USERS = "ann", "bob", "cy", "dee", "eve", "fay", "gus", "hal"
NODES = {"n1": "a100", "n2": "a100", "n3": "t4"}
GPUS = 4
CONFIG = """ClusterName={cluster}
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={top}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={top}/{cluster}
SlurmdSpoolDir={top}/{cluster}-%n
SlurmctldPidFile={top}/slurmctld.pid
SlurmdPidFile={top}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
DefMemPerCPU=500
KillWait=1
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={top}/munge.socket
AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:t4
AccountingStorageEnforce=associations,limits
AccountingStoreFlags=job_comment
PriorityType=priority/multifactor
PriorityDecayHalfLife=0
PriorityUsageResetPeriod=NONE
PriorityWeightFairshare=1000
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
{nodes}
PartitionName=main Nodes=ALL Default=YES TRESBillingWeights="CPU=0,Mem=1"
PartitionName=closed Nodes=ALL State=DOWN
PartitionName=urgent Nodes=ALL PriorityTier=2 MaxTime=2-00:00:00
"""
DATABASE = """DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
AuthInfo=socket={top}/munge.socket
PidFile={top}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=3306
StorageUser=root
"""


def isolate(module):
    """Start again as the first process of new namespaces, so that no daemon outlives it."""
    if os.getpid() != 1:
        flags = "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"
        os.execvp("unshare", ["unshare", *flags, sys.executable, "-m", module, *sys.argv[1:]])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm resolves no name while 127.0.0.1 is the only address.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)


def until(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "Slurm did not get there"
        time.sleep(0.3)


class Site:
    def __init__(self, top):
        self.top, self._daemons = top, {}
        self._env = {"PATH": os.environ["PATH"], "SLURM_CONF": f"{top}/slurm.conf", "TZ": "UTC"}

    def start(self, *command, user=None, output=subprocess.PIPE):
        uid = 0 if user is None else 61000 + USERS.index(user)
        streams = {"stdout": output, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(
            command, env=self._env, cwd=self.top, user=uid, group=uid, text=True, **streams
        )

    def run(self, *command, user=None):
        process = self.start(*command, user=user)
        said = process.communicate()[0]
        assert process.returncode == 0, (command, said)
        return said

    def succeeds(self, *command):
        return self.start(*command, output=subprocess.DEVNULL).wait() == 0

    def serve(self, name, *command):
        self.stop(name)
        with (self.top / f"{name}.log").open("a") as log:
            self._daemons[name] = self.start(*command, output=log)

    def stop(self, *names):
        for daemon in [self._daemons.pop(name) for name in names if name in self._daemons]:
            daemon.terminate()
            daemon.wait()

    def set_up(self):
        top = self.top
        top.chmod(0o755)
        added = [f"{it}:x:{uid}:{uid}::/:/bin/sh\n" for uid, it in enumerate(USERS, 61000)]
        (top / "passwd").write_text(Path("/etc/passwd").read_text() + "".join(added))
        self.run("mount", "--bind", "passwd", "/etc/passwd")
        for number in range(GPUS):
            self.run("mknod", f"gpu{number}", "c", "1", "3")
        gres = "NodeName={} Name=gpu Type={} File={}/gpu[0-{}]\n"
        lines = [gres.format(*each, top, GPUS - 1) for each in NODES.items()]
        (top / "gres.conf").write_text("".join(lines))
        (top / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (top / "slurmdbd.conf").write_text(DATABASE.format(top=top))
        (top / "slurmdbd.conf").chmod(0o600)
        self.run("mungekey", "-k", f"{top}/munge.key")
        files = [f"--{it}-file={top}/munge.{it}" for it in ("key", "pid", "seed")]
        self.serve("munge", "munged", "-F", f"--socket={top}/munge.socket", *files)
        data = "--no-defaults", f"--datadir={top}/data", "--user=root"
        self.run("mariadb-install-db", *data, "--auth-root-authentication-method=normal")
        self.serve("db", "mariadbd", *data, "--bind-address=127.0.0.1", f"--socket={top}/db")
        until(lambda: self.succeeds("mariadb-admin", "--no-defaults", f"--socket={top}/db", "ping"))
        self._configure("none")
        self.serve("slurmdbd", "slurmdbd", "-D")
        until(lambda: self.succeeds("sacctmgr", "list", "cluster"), 30)

    def _configure(self, cluster):
        node = "NodeName={} NodeHostname=localhost NodeAddr=127.0.0.1 Port={} Gres=gpu:{}:{}"
        nodes = [
            node.format(name, port, model, GPUS) + " CPUs=16 RealMemory=1000000"
            for port, (name, model) in enumerate(NODES.items(), 17001)
        ]
        text = CONFIG.format(cluster=cluster, top=self.top, nodes="\n".join(nodes))
        (self.top / "slurm.conf").write_text(text)

    def new_cluster(self, name, accounts, users):
        """`accounts` are names, parents and shares; `users` are names, accounts and shares."""
        self.stop("slurmctld", *NODES)
        self._configure(name)
        self.run("sacctmgr", "-i", "add", "cluster", name)
        for kind, above, some in ("account", "parent", accounts), ("user", "account", users):
            for each, parent, shares in some:
                settings = f"{above}={parent}", f"fairshare={shares}", f"cluster={name}"
                self.run("sacctmgr", "-i", "add", kind, each, *settings)
        self.restart_controller()
        for node in NODES:
            self.serve(node, "slurmd", "-D", "-N", node)
        until(lambda: self.run("sinfo", "-h", "-p", "main", "-o", "%T").split() == ["idle"], 30)

    def restart_controller(self):
        """It works out fair shares as it starts, and then only every few minutes."""
        self.serve("slurmctld", "slurmctld", "-D")
        until(lambda: self.succeeds("scontrol", "ping"), 30)


@contextmanager
def slurm():
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        site = Site(Path(folder))
        try:
            site.set_up()
            yield site
        except Exception:
            for log in site.top.glob("*.log"):
                print(log.name, *log.read_text().splitlines()[-8:], sep="\n  ")
            raise
        finally:
            site.stop("slurmctld", *NODES, "slurmdbd", "db", "munge")
