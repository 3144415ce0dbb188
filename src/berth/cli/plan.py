"""`berth plan`."""

from typing import Any

import click

from berth.cli.common import terminal
from berth.cli.common.files import html_option, write_page
from berth.cli.common.inputs import Input, input_options
from berth.cli.common.options import (
    policy_option,
    preemption_option,
    queues_option,
    scheduler_names_option,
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
@click.option("--compact", is_flag=True, help="Propose the fewest moves that let waiting jobs fit.")
@click.option(
    "--strict", is_flag=True, help="Exit with 1 if a pod is not placed, or input is unread."
)
@html_option
@output_options
def command(given: Input, output: Output, strict: bool, html: str | None, **options: Any) -> None:
    """Place every unbound pod, and say why the rest wait.

    PATH is a YAML or JSON file, a folder of them, or - for standard input. Give a dump of the
    cluster and your manifests together:

    \b
      kubectl get nodes,pods,namespaces -A -o json > cluster.json
      berth plan cluster.json job.yaml
    """
    from berth.offline.planning import plan_and_draw

    with terminal.progress_bar() as progress:
        plan, drawing = plan_and_draw(
            given.sources(), **options, progress=progress, draw=bool(html)
        )
    if html and drawing:
        write_page(html, drawing)
    output.show(plan, echo_plan)
    if strict and not plan.complete:
        raise SystemExit(1)
