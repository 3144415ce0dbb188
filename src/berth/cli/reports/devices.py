"""The devices of a cluster, and the cards of this machine."""

from collections import Counter
from typing import TYPE_CHECKING

from berth.cli.common.terminal import MOST_ROWS, Cell, echo, echo_left_out, echo_table, listed, safe
from berth.cli.reports.gpus import echo_gpus
from berth.model.words import counted

if TYPE_CHECKING:
    from berth.host.ipc.protocol import Status
    from berth.offline.devices import Devices, ListedDevice

_COLOURS = {"free": "green", "shared": "yellow", "held": "red", "blocked": "red"}
_MOST_HOLDERS_NAMED = 2
_MOST_AMOUNTS_NAMED = 3


def echo_cards(findings: "Status") -> None:
    if findings.devices:
        rows = [
            [
                str(each.index),
                each.uuid,
                each.model,
                each.state,
                f"{each.free:,} of {each.memory:,} MiB",
                ", ".join(each.holders) or "-",
            ]
            for each in findings.devices
        ]
        echo_table(["GPU", "UUID", "MODEL", "STATE", "FREE", "HELD BY"], rows)
        echo(f"\nShares are {findings.facts['shares']}.")
    else:
        echo(f"This machine has no GPU: {safe(findings.facts['gpus'])}.")


def echo_devices(found: "Devices", show_all: bool) -> None:
    if not (devices := found.devices):
        echo("No device was found.")
        return
    states = Counter[str](each.state for each in devices)
    tally = ", ".join(f"{states[state]:,} {state}" for state in _COLOURS if states[state])
    echo(f"{counted(len(devices), 'device')}: {tally}.\n")
    if found.gpus:
        echo_gpus(found.gpus, show_all)
        echo()
    shown = devices if show_all else devices[:MOST_ROWS]
    rows: list[list[str | Cell]] = [
        [
            each.reach,
            each.driver,
            each.device,
            Cell(each.state + (", tainted" if each.taints else ""), _COLOURS[each.state]),
            _free(each, show_all),
            _holders(each, show_all),
        ]
        for each in shown
    ]
    echo_table(["NODE", "DRIVER", "DEVICE", "STATE", "FREE", "HELD BY"], rows)
    echo_left_out(len(devices) - len(shown), "device")


def _free(device: "ListedDevice", show_all: bool) -> str:
    amounts = [
        f"{name} {left}" + ("" if left == device.capacity[name] else f" of {device.capacity[name]}")
        for name, left in device.free.items()
    ]
    return listed(amounts, _MOST_AMOUNTS_NAMED, show_all) if amounts else "-"


def _holders(device: "ListedDevice", show_all: bool) -> str:
    names = [name for each in device.holders for name in each.pods or [f"claim {each.claim}"]]
    return listed(names, _MOST_HOLDERS_NAMED, show_all) if names else "-"
