import argparse
import contextlib
import gc
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks import mixed_live
from benchmarks.bind import cpu_seconds, peak_mib
from benchmarks.mixed_live import report
from benchmarks.mixed_live.install import install
from benchmarks.mixed_live.loop import Loop
from benchmarks.mixed_live.probes import Probes
from benchmarks.mixed_live.workload import Workload
from benchmarks.soak.judge import name_of, node_of
from tests.support import busy
from tests.support.busy.pools import GPU_MEMORY
from tests.support.control_plane import ControlPlane
from tests.support.device_plugin import Plugins
from tests.support.scheduler import Scheduler

PREEMPTION_DELAY = 30
REST = 20
"""Longer than the 15 s after which a job that found no victims looks again."""
LONGEST_SETTLING, LONGEST_DRAIN = 400, 60
CLAIM_CONTROLLER = "--controllers=resourceclaim-controller", "--kube-api-qps=200"


def needs_no_plugin(pod):
    return node_of(pod) or GPU_MEMORY not in pod["spec"]["containers"][0]["resources"]["requests"]


class Run:
    def __init__(self, cluster, items, seed, stack):
        self._cluster, self.faults = cluster, []
        self._controller = stack.enter_context(
            cluster.component("kube-controller-manager", *CLAIM_CONTROLLER)
        )
        ignored = [name_of(it) for it in items if it["kind"] == "Pod" and needs_no_plugin(it)]
        self._plugins = stack.enter_context(Plugins(cluster, pause=0.05, ignored=ignored))
        self._loop = stack.enter_context(contextlib.closing(Loop(cluster)))
        self._workload = Workload(cluster.api, self._loop, Random(f"{seed} ends"))
        self._probes = Probes(cluster.api, self._loop)
        gc.freeze()  # A collection in this process would count as latency.
        started = time.monotonic()
        self.scheduler = stack.enter_context(Scheduler(cluster))
        self.scheduler.wait_for_log("caught up, and deciding")
        print(
            f"The scheduler, process {self.scheduler.pid}, caught up in"
            f" {time.monotonic() - started:.0f} s. {len(self._workload.waiting):,} pods wait."
        )

    def settle(self, probes_a_second):
        def go():
            self._probes.start(probes_a_second)
            self._go_on(PREEMPTION_DELAY + REST)
            if not self._go_on(LONGEST_SETTLING, until=lambda: self._workload.has_rested(REST)):
                self.faults.append("the backlog did not settle")

        return self._phase(go)

    def churn(self, seconds, ends_a_second):
        def go():
            self._workload.end_pods(ends_a_second)
            self._go_on(seconds)

        return self._phase(go)

    def finish(self):
        """Pods go on ending while the last probes wait, so these have no easier time."""
        self._probes.stop()
        self._go_on(LONGEST_DRAIN, until=self._probes.are_bound)
        gone = set(self._workload.gone)
        if not self._go_on(LONGEST_DRAIN, until=lambda: gone.isdisjoint(self._claim_holders())):
            self.faults.append("pods that have gone still hold their claims")
        self.faults += self._plugins.wrong
        if "Traceback" in self.scheduler.log.read_text():
            self.faults.append(f"{self.scheduler.log.name} has a traceback")

    def _go_on(self, seconds, until=lambda: False):
        return self._loop.run(seconds, lambda: self.scheduler.assert_running() or until())

    def _claim_holders(self):
        claims = self._cluster.api.items("/apis/resource.k8s.io/v1/resourceclaims")
        return {user["uid"] for it in claims for user in it["status"].get("reservedFor", ())}

    def _phase(self, go):
        start, counts, before = time.monotonic(), self._workload.counts.copy(), self._cpu_seconds()
        go()
        end, after = time.monotonic(), self._cpu_seconds()
        return report.Phase(
            end - start,
            self._probes.sent_between(start, end),
            self._workload.counts - counts,
            Counter(reason or "untold" for reason in self._workload.waiting.values()),
            {process: after[process] - before[process] for process in after},
        )

    def _cpu_seconds(self):
        servers = self._cluster.api_server, self._cluster.etcd, self._controller
        return {
            "scheduler": cpu_seconds(self.scheduler),
            "control plane": sum(map(cpu_seconds, servers)),
            "this benchmark": time.process_time(),
        }


def parse_options():
    parser = argparse.ArgumentParser(description=mixed_live.__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backlog", type=float, default=1, help="multiplies the work that waits")
    parser.add_argument("--seconds", type=float, default=120, help="of the steady phase")
    parser.add_argument("--ends", type=float, default=5, help="running pods that end, a second")
    parser.add_argument("--probes", type=float, default=5, help="new pods, a second")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the logs")
    options = parser.parse_args()
    for name in ("nodes", "backlog", "seconds", "ends", "probes"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be above 0")
    if options.seconds * options.probes < 2:
        parser.error("--seconds must be long enough for two probes")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    return options


def main():
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)
    # Extended resources from slices need a feature gate, and a collector for their claims.
    # The scheduler keeps a history of its own.
    without = "no-extended", "no-history"
    items = busy.generate(options.nodes, options.seed, without, backlog=options.backlog)["items"]
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(ControlPlane(folder.resolve()))
        print(f"Creating {len(items):,} objects.")
        install(cluster.api, items)
        run = Run(cluster, items, options.seed, stack)
        settling = run.settle(options.probes)
        print(f"After {settling.seconds:.0f} s, {settling.waiting.total():,} wait. Pods now end.")
        steady = run.churn(options.seconds, options.ends)
        run.finish()
        report.show(settling, steady, peak_mib(run.scheduler))
    faults = [*run.faults, *report.faults(settling, steady, options.nodes)]
    print("\n".join(faults[:50]) or "No faults.")
    return 1 if faults else 0


sys.exit(main())
