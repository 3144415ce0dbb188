"""`berth devices`."""

import click

from berth.cli.common import host, terminal
from berth.cli.common.inputs import Input, input_options
from berth.cli.common.output import Output, output_options
from berth.cli.reports.devices import echo_cards, echo_devices
from berth.host.ipc import protocol
from berth.host.ipc.protocol import Device
from berth.model.answers import Result


class Cards(Result, frozen=True):
    """This machine's."""

    devices: list[Device]
    warnings: tuple[str, ...]


@click.command("devices")
@input_options
@click.option("--select", metavar="CEL", help="Only the devices that this selector matches.")
@output_options
def command(
    given: Input,
    select: str | None,
    output: Output,
) -> None:
    """List the devices, who holds them, and what is free.

    PATH is a YAML or JSON file, a folder of them, or - for standard input. With -o json, each
    device also has the attributes that a selector can read. Without input, it lists this
    machine's GPUs.
    """
    if given.is_empty and select is None:
        status = host.ask(protocol.GetStatus(), protocol.Status)
        output.show(Cards(status.devices, status.warnings), lambda *_: echo_cards(status))
        return
    from berth.offline.devices import devices

    with terminal.progress_bar() as progress:
        found = devices(*given.sources(), select=select, progress=progress)
    output.show(found, echo_devices)
