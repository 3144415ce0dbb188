"""`berth plan`."""

from functools import partial
from typing import Any

import click

from berth.cli.common import terminal
from berth.cli.common.files import html_option, write_page
from berth.cli.common.inputs import Input, input_options
from berth.cli.common.options import (
    COMPACTION_MODES,
    policy_option,
    preemption_option,
    queues_option,
    scheduler_names_option,
    several,
)
from berth.cli.common.output import Output, output_options
from berth.cli.reports.plan import echo_plan


@click.command("plan")
@input_options
@queues_option
@scheduler_names_option
@policy_option
@preemption_option
@click.option("--drain", metavar="NODE", multiple=True, help="Empty this node first. May repeat.")
@click.option(
    "--add-nodes", metavar="N", type=int, default=0, help="Add N nodes first; needs --like."
)
@click.option("--like", metavar="NODE", help="The node that --add-nodes copies.")
@click.option("--headroom", is_flag=True, help="Count how many more copies of each workload fit.")
@click.option("--compact", is_flag=True, help="Propose moves that let waiting jobs fit.")
@click.option(
    "--compaction",
    metavar="A,B",
    default="off",
    callback=several(*COMPACTION_MODES),
    help="Move pods as the scheduler would: off (the default), report or on. A plan for each.",
)
@click.option(
    "--strict", is_flag=True, help="Exit with 1 if a pod is not placed, or input is unread."
)
@click.option("--brief", is_flag=True, help="Leave out the tables of grants, queues and resources.")
@html_option
@output_options
def command(
    given: Input, output: Output, strict: bool, brief: bool, html: str | None, **options: Any
) -> None:
    """Place every unbound pod, and say why the rest wait.

    PATH is a YAML or JSON file, a folder of them, or - for standard input. Give a dump of the
    cluster and your manifests together:

    \b
      kubectl get nodes,pods,namespaces -A -o json > cluster.json
      berth plan cluster.json job.yaml
    """
    from berth.offline.planning import plan_and_draw
    from berth.offline.results import Plans

    modes = options["compaction"] = options["compaction"] or ["off"]
    with terminal.progress_bar() as progress:
        runs = plan_and_draw(given.sources(), **options, progress=progress, draw=bool(html))
    plan, drawing = runs[-1]
    if html and drawing:
        write_page(html, drawing)

    def echo_each(plans: Plans, show_all: bool) -> None:
        for mode, each in zip(modes, plans.runs, strict=True):
            terminal.echo(f"With compaction {mode}:\n")
            echo_plan(each, show_all, brief)
            terminal.echo()

    if len(runs) == 1:
        output.show(plan, partial(echo_plan, brief=brief))
    else:
        output.show(Plans([each for each, _ in runs], plan.warnings), echo_each)
    if strict and not plan.complete:
        raise SystemExit(1)
