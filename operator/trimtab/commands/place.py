"""`trimtab place`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.commands._results import AsJson, ReportFile, Seed, check_outputs, progress, show
from trimtab_models.errors import InputError

app = typer.Typer()


@app.command()
def place(
    file: Annotated[
        Path, typer.Argument(metavar="TOPOLOGY", help="GraphML, GML, or node-link JSON or YAML.")
    ],
    requests: Annotated[int, typer.Option(min=1, max=200_000, help="The chains that are scored.")] = 5000,
    load: Annotated[
        float | None,
        typer.Option(
            metavar="N",
            help="Chains on offer at once; 400 fill a network. Default: where shortest rejects 10%.",
        ),
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="In place of the shipped model.")] = None,
    dqn: Annotated[
        bool,
        typer.Option(help="Also train the paper's baseline, which takes most of a large topology's time."),
    ] = True,
    seed: Seed = 0,
    as_json: AsJson = False,
    report_file: ReportFile = None,
) -> None:
    """Place arriving chains on a topology, and compare trimtab with its peers."""
    if load is not None and not 0 < load <= 1e9:
        raise InputError("--load must be above 0, and at most 1e9")
    check_outputs(report_file, inputs=(file, model))
    from trimtab_models.chain import Policy
    from trimtab_simulator.chain.networks import read_topology

    topology, policy = read_topology(file), Policy.named("dqn", model)
    from trimtab_simulator.chain.comparison import compare, summarise

    with progress() as say:
        comparison = compare(topology, policy, requests=requests, load=load, seed=seed, plain=dqn, say=say)
    report = summarise(comparison, name=file.name, seed=seed)
    show(report, comparison.figures(), as_json=as_json, report_file=report_file)
