"""`berth shims`."""

import os
import shutil
from pathlib import Path

import click

from berth.cli.common import terminal
from berth.host.storage import shims
from berth.model.words import strerror


@click.command("shims")
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--remove", is_flag=True, help="Delete them again.")
def command(folder: Path | None, remove: bool) -> None:
    """Install sbatch, srun, squeue, scancel, sacct and scontrol, which then call Berth.

    FOLDER is by default ~/.local/bin, or /usr/local/bin for root. No other program is replaced.
    """
    folder = folder or (Path.home() / ".local/bin" if os.geteuid() else Path("/usr/local/bin"))
    paths = [folder.absolute() / name for name in shims.NAMES]
    try:
        own = list(filter(shims.is_shim, paths))
        if remove:
            for path in own:
                path.unlink()
            terminal.echo(terminal.safe(f"Removed {len(own)} shims from {folder}."))
            return
        for path in paths:
            if os.path.lexists(path) and path not in own:
                terminal.fail(f"{path} exists, and is not Berth's; name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        shims.write(folder)
    except OSError as error:
        terminal.fail(f"{error.filename or folder}: {strerror(error)}")
    terminal.echo(terminal.safe(f"Wrote {', '.join(shims.NAMES)} to {folder}."))
    found = shutil.which("sbatch")
    if not (found and paths[0].samefile(found)):
        why = f"{found} comes first" if found else f"{folder} is not"
        terminal.echo_warnings([f"{why} on your PATH; put {paths[0].parent} at its start"])
