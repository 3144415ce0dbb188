import argparse
import contextlib
import json
import sched
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from benchmarks import soak
from benchmarks.soak.binder import Binder
from benchmarks.soak.history import WATCHED, History
from benchmarks.soak.judge import LIMITS, Judge
from benchmarks.soak.nodes import NODES, Nodes
from benchmarks.soak.replicas import Replicas, growth
from benchmarks.soak.visiting_jobs import NAMES, VisitingJobs
from benchmarks.soak.workload import QUEUE_FILE, Workload
from tests.support.command import BERTH
from tests.support.control_plane import ControlPlane
from tests.support.device_plugin import Plugins
from tests.support.installed import from_chart
from tests.support.processes import wait_for

KILLING_LEADERS = 0.25
BETWEEN_LOSSES = 40
LONGEST_DRAIN = 180
QUIET_AT_END = 10
MOST_BYTES_A_POD, MOST_GROWTH = 512, 0.05
"""The second asks more of a longer run, so that no steady growth passes them all."""
USAGE_WITHIN = 0.005
FEWEST_PODS_FOR_A_SLOPE = 2000
MUST_BE_BOUND = (
    *("gang members", "shares", "fractions", "exclusive pods", "Kueue's pods", "reviewed pods"),
    *("claims", "claims from templates", "volumes", "provisioned volumes", "Jobs' pods"),
)
MUST_HAPPEN = (
    *(f"{what} bound" for what in MUST_BE_BOUND),
    *("evictions", "moves", "stand-ins", "nodes lost"),
)
CONTROLLERS = (
    "garbage-collector-controller",
    "job-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "persistentvolume-binder-controller",
    "persistentvolumeclaim-protection-controller",
    "persistentvolume-protection-controller",
)


class Soak:
    def __init__(self, cluster, seed, stack):
        api, self._timers = cluster.api, sched.scheduler()
        self.replicas = Replicas(cluster, self._later, Random(f"{seed} kills"), stack)
        api.create_all(
            [QUEUE_FILE, from_chart("CustomResourceDefinition", "podGroups.installCRD=true")]
        )
        wait_for("the kind PodGroup", lambda: api.find(WATCHED["PodGroup"]))
        flags = f"--controllers={','.join(CONTROLLERS)}", "--kube-api-qps=200"
        stack.enter_context(cluster.component("kube-controller-manager", *flags))
        self._record = stack.enter_context((cluster.folder / "history.jsonl").open("w"))
        self._history, self._losses = History(cluster), Random(f"{seed} losses")
        self.judge = Judge(QUEUE_FILE)
        self.nodes = Nodes(api, self._later)
        self.plugins = stack.enter_context(Plugins(cluster, pause=0.05))
        self._binder = Binder(api, self._later)
        self.workload = Workload(cluster, self._later, Random(f"{seed} jobs"))
        self._visitors = VisitingJobs(api, self._later, Random(f"{seed} visits"), QUEUE_FILE)
        self.replicas.start()
        self._began = time.monotonic()

    def run(self, seconds):
        self._later(BETWEEN_LOSSES, self._upset_a_node)
        self._later(2, self._weigh)
        self._later(60, self._show_progress)
        self._go_on(seconds * (1 - KILLING_LEADERS))
        self.replicas.spare_leader = False
        self._go_on(seconds * KILLING_LEADERS)
        self.replicas.spare_leader = True
        self.workload.arriving = False
        self._visitors.finish()
        self._go_on(LONGEST_DRAIN, until=lambda: not self.workload.jobs)
        self._go_on(QUIET_AT_END)
        self._pass_to_judge(self._history.settled(at_end=True))
        self.judge.finish()
        self.replicas.finish()

    def _later(self, seconds, work, *arguments):
        self._timers.enter(seconds, 0, work, arguments)

    def _go_on(self, seconds, until=lambda: False):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not until():
            changes = self._history.news(patience=self._timers.run(blocking=False))
            for part in (self.replicas, self.nodes, self.workload):
                for change in changes:
                    part.see(change)
            self._pass_to_judge(self._history.settled())

    def _pass_to_judge(self, changes):
        for change in changes:
            change.object["metadata"].pop("managedFields", None)
            print(json.dumps(change), file=self._record)
            self.judge.see(*change)

    def _upset_a_node(self):
        if self.workload.arriving:
            self._later(BETWEEN_LOSSES, self._upset_a_node)
            self.nodes.lose(self._losses.choice(list(NODES)))
            self.plugins.leak = not self.plugins.leak  # Real ones leave locks behind too.

    def _weigh(self):
        if self.workload.arriving:
            self._later(2, self._weigh)
            self.replicas.weigh(self.judge.counts["bound"])

    def _show_progress(self):
        self._later(60, self._show_progress)
        minutes, judge = (time.monotonic() - self._began) / 60, self.judge
        term = next(reversed(self.replicas.terms.values()), None)
        memory = f", {term[-1].memory / 2**20:.1f} MiB" if term else ""
        print(
            f"{minutes:3.0f} min: {judge.counts['bound']} bound, {len(judge.faults)} faults{memory}"
        )


def report(run):
    """Prints the figures, and returns the faults."""
    judge, replicas = run.judge, run.replicas
    faults = [*judge.faults, *replicas.faults, *run.plugins.wrong]
    faults += [f"there were no {what}" for what in MUST_HAPPEN if not judge.counts[what]]
    faults += [f"no {name}-* pod was bound" for name in NAMES if not judge.bound_by_name[name]]
    counts = {**judge.counts, "jobs withdrawn unstarted": run.workload.withdrawn, **replicas.kills}
    for what, count in counts.items():
        print(f"{what:32}{count:8}")
    for what, fraction in judge.fullest.items():
        print(f"{f'fullest {what}':32}{fraction:8.0%}")
    for what, seconds in judge.longest.items():
        print(f"{f'longest {what}':32}{seconds:8.1f} s of {LIMITS[what]}")
    grown = growth(max(replicas.terms.values(), key=len))
    print(
        f"Over {grown.minutes:.1f} minutes and {grown.pods} pods, the longest term went from"
        f" {grown.first / 2**20:.1f} to {grown.last / 2**20:.1f} MiB:"
        f" {grown.bytes_a_pod:.0f} bytes a pod."
    )
    if grown.pods < FEWEST_PODS_FOR_A_SLOPE:
        faults.append(f"memory cannot be judged by fewer than {FEWEST_PODS_FOR_A_SLOPE} pods")
    elif grown.bytes_a_pod > MOST_BYTES_A_POD:
        faults.append(f"memory grows by more than {MOST_BYTES_A_POD} bytes a pod")
    elif grown.bytes_a_pod * grown.pods > MOST_GROWTH * grown.first:
        faults.append(f"memory grows by more than {MOST_GROWTH:.0%}")
    return faults


def report_usage(run, cluster):
    """Against the judge's own sum, from each pod's Binding to its end."""
    command = *BERTH, "usage", "--kubeconfig", cluster.kubeconfig, "-o", "json"
    rows = json.loads(subprocess.check_output(command))["rows"]
    counted, true = 3600 * sum(row["cpuHours"] for row in rows), run.judge.cpu_seconds
    print(f"Usage has {counted:,.0f} of the {true:,.0f} CPU seconds: {counted / true - 1:+.2%}.")
    return [f"usage is off by more than {USAGE_WITHIN:.1%}"] * (
        abs(counted / true - 1) > USAGE_WITHIN
    )


def main():
    parser = argparse.ArgumentParser(description=soak.__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the logs and the history")
    options = parser.parse_args()
    if options.minutes < 1:
        parser.error("--minutes must be 1 or more")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    sys.stdout.reconfigure(line_buffering=True)
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(ControlPlane(folder.resolve()))
        run = Soak(cluster, options.seed, stack)
        run.run(options.minutes * 60)
        faults = report(run) + report_usage(run, cluster)
    print("\n".join(faults[:50]) or "No faults.")
    return bool(faults)


sys.exit(main())
