"""`berth demo`: the ordinary commands, run on a small cluster that ships with the package."""

import shlex
from pathlib import Path

import click

from berth.cli.common.files import OutputFormat, html_option, writing
from berth.cli.common.terminal import echo, fail, safe, styled
from berth.model.words import strerror

CLUSTER = Path(__file__).parent / "cluster"
_NEW_FILE = OutputFormat("empty", lambda _: False)

_SCENES = (
    (
        """\
Twelve H100s and two shared L4s. The gang `pretrain` needs GPUs, whole cores and local disks, and
takes back what `research` has borrowed. One replica of `embedder` is left waiting:""",
        "plan --brief",
    ),
    (
        "Why did the gang have to evict? Each node had a reason of its own:",
        "explain --pod pretrain",
    ),
)


@click.command("demo")
@click.option(
    "--write",
    "folder",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Write the cluster's files to a new folder instead, to edit them.",
)
@html_option
@click.pass_context
def command(context: click.Context, folder: Path | None, html: str | None) -> None:
    """Explain and plan a small made-up GPU cluster.

    A gang needs GPUs, whole cores and local disks, and preempts for them. Nothing is started, and
    no real cluster is read.
    """
    if folder is not None and html:
        raise click.UsageError("--write plans nothing, so it has no page to write.")
    if folder is not None:
        _write(folder)
        return
    for story, line in _SCENES:
        name, *flags = line.split()
        flags += ["--html", html] if html and name == "plan" else []
        echo(f"{story}\n")
        echo(styled(safe(f"$ berth {shlex.join([name, 'demo', *flags])}"), bold=True))
        _run(context.find_root(), name, str(CLUSTER), *flags)
        echo()
    if not html:
        echo("To see it as a page: berth demo --html demo.html")
    echo("To change the cluster and ask again, start with: berth demo --write demo")


def _run(root: click.Context, name: str, *arguments: str) -> None:
    assert isinstance(root.command, click.Group)
    other = root.command.get_command(root, name)
    assert other is not None
    with other.make_context(name, list(arguments), parent=root) as context:
        other.invoke(context)


def _write(folder: Path) -> None:
    files = sorted(CLUSTER.glob("*.yaml"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # `plan` would read whatever else is there, and edits must not be overwritten.
        if any(folder.iterdir()):
            fail(f"{folder}: the folder is not empty; name a new one")
        for file in files:
            with writing(str(folder / file.name), _NEW_FILE) as copy:
                copy.write(file.read_bytes())
    except OSError as error:
        fail(f"{folder}: cannot be written: {strerror(error)}")
    path = safe(shlex.quote(str(folder)))
    echo(f"Wrote {', '.join(file.name for file in files)} to {path}. Edit them, and try:\n")
    for line in ("plan {}", "explain {} --pod pretrain", "queues {}", "devices {}"):
        echo(f"  berth {line.format(path)}")
    echo(f"  berth topology h100-2 {path}")
