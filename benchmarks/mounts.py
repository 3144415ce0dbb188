"""Short jobs on a few claims, while the driver misbehaves and the daemon is killed. Run as root.

    unshare -m python -m benchmarks.mounts [--jobs N] [--volumes N] [--kills N] [--faults SHARE]

Half of the faulty calls fail, and half take effect only after their deadline. Each job leaves a
line in a file of its own on its volume. It exits with 1 if anything is leaked, lost or done twice.
"""

import argparse
import random
import time
from collections import Counter
from contextlib import closing

from berth.host.storage.database import Database
from berth.host.volumes.store import VolumeStore
from berth.machine.mounts import mounts_under
from tests.support.csi_driver import CsiDriver
from tests.support.processes import wait_for
from tests.support.workstation import Station

DEADLINE = 0.3


def weather(station, driver, options):
    """Returns how many files each volume should have."""
    chance, faults, each = random.Random(0), Counter(), options.jobs // options.volumes

    def fault(call):
        chosen = chance.choice(["fail", "late"]) if chance.random() < options.faults else None
        faults[chosen] += 1
        return chosen

    driver.chance = fault
    for number in range(options.volumes):
        station.berth("volumes", "create", f"v{number}", "--size", "1G")
        flags = "-v", f"claim=v{number}:/data", "--array", f"1-{each}"
        station.submit("echo ran >> /data/$BERTH_ARRAY_INDEX", *flags)
    for kill in range(1, options.kills + 1):
        due = options.jobs * kill // (options.kills + 1)
        while len(list(driver.folder.glob("berth-*/*"))) < due:
            if not station.json("queue")["jobs"]:
                break
            time.sleep(0.2)
        station.kill_daemon()
        station.json("volumes")
    station.wait()
    print(f"{faults.total():,} calls: {faults['fail']:,} failed, {faults['late']:,} timed out")
    return each


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--volumes", type=int, default=5)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--faults", type=float, default=0.1)
    options = parser.parse_args()
    with Station() as station, CsiDriver(station, timeout=DEADLINE) as driver:
        started = time.monotonic()
        each = weather(station, driver, options)
        counts = station.json("queue", "--ended")["counts"]
        print(f"{time.monotonic() - started:.0f} s: {counts}")

        def rows():
            return [row for row in station.json("volumes")["volumes"] if row["state"] != "ready"]

        wait_for("the last teardown", lambda: not rows(), timeout=300)
        shown = station.json("volumes")["volumes"]
        station.berth("daemon", "stop")
        with closing(Database(station.home.database)) as database:
            records = VolumeStore(database).found
        files = [file.read_text() for file in driver.folder.glob("berth-*/*")]
        problems = {
            "jobs that did not succeed": each * options.volumes - counts.get("succeeded", 0),
            "files lost or written twice": each * options.volumes - files.count("ran\n"),
            "volumes lost or made twice": len(driver.volumes) - options.volumes,
            "mounts": len(mounts_under(station.home.path)),
            "folders": len(list(station.home.path.glob("volumes/*/*"))),
            "table rows": sum(len(row["running"] + row["blocked"]) for row in shown),
            "stored intents": sum(len(it.jobs | it.steps - {"create"}) for it in records),
            "volumes that the driver still holds": int(not driver.is_idle),
            "rules of the specification broken": len(driver.broken_rules),
        }
    for name, count in problems.items():
        print(f"{count:6,} {name}")
    raise SystemExit(any(problems.values()))


if __name__ == "__main__":
    main()
