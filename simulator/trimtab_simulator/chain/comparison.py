"""trimtab's placement beside its peers', on one stream of chains."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from trimtab_models.chain import Policy
from trimtab_simulator.chain.networks import equip
from trimtab_simulator.chain.scenario import Outcome, Scenario, Workload, calibrated, placer, play
from trimtab_simulator.chain.topology import Topology
from trimtab_simulator.report import OWN_NAME, Chart, Column, Report, Series, Table

CALIBRATING = 5000
PRACTICE = 5000


@dataclass(frozen=True)
class Comparison:
    scenario: Scenario
    outcomes: Mapping[str, Outcome]

    def figures(self) -> dict[str, object]:
        keys = ("rejected", "mean_delay_ms", "decision_ms", "late")
        controllers = {
            name: {key: getattr(each, key) for key in keys} for name, each in self.outcomes.items()
        }
        return {"load": self.scenario.load, "controllers": controllers}

    def ratio(self, figure: str, peer: str) -> float | None:
        own, theirs = (getattr(self.outcomes[name], figure) for name in (OWN_NAME, peer))
        return own / theirs if own is not None and theirs else None


def compare(
    topology: Topology,
    policy: Policy,
    *,
    requests: int,
    load: float | None = None,
    seed: int = 0,
    workload: Workload | None = None,
    plain: bool = True,
    say: Callable[[str], None] = lambda _: None,
) -> Comparison:
    capacities, arrivals, practice = np.random.default_rng(seed).spawn(3)
    network = equip(topology, capacities)
    scenario, outcomes = Scenario.draw(network, requests, arrivals, workload), {}
    if load is None:
        say("Finding the load at which shortest rejects a tenth")
        # A few chains say nothing of the load, and many say no more than these.
        trial = (
            scenario if 1000 <= requests <= CALIBRATING else Scenario.draw(network, 2000, arrivals, workload)
        )
        found, outcome = calibrated(trial)
        load, outcomes = found.load, {"shortest": outcome} if trial is scenario else {}
    scenario = replace(scenario, load=load)
    for name, each in {
        OWN_NAME: policy,
        "priced": Policy.named("priced"),
        "shortest": Policy.named("shortest"),
    }.items():
        say(f"Placing with {name}")
        outcomes[name] = outcomes.pop(name) if name in outcomes else play(scenario, placer(each))
    if plain:
        say("Training the plain dqn on this topology")
        from trimtab_simulator.chain.plain import PlainAgent  # the only part that needs torch

        lessons = replace(Scenario.draw(network, min(requests, PRACTICE), practice, workload), load=load)
        agent = PlainAgent(network, chains=len(lessons.chains), seed=seed)
        play(lessons, agent.practise)
        outcomes["dqn"] = play(scenario, agent.place)
    return Comparison(scenario, outcomes)


def summarise(comparison: Comparison, *, name: str, seed: int) -> Report:
    scenario, outcomes, routes = comparison.scenario, comparison.outcomes, comparison.scenario.network.routes
    columns = [
        Column("Controller"),
        Column("Rejected", ".2%"),
        Column("Over the bound", ".1%"),
        Column("Mean delay, ms", ".2f"),
        Column("Decision, ms", ".2f"),
    ]
    rows: list[list[str | float | None]] = [
        [peer, each.rejected, each.late, each.mean_delay_ms, each.decision_ms]
        for peer, each in outcomes.items()
    ]
    findings = [
        f"trimtab rejects {rejections:.2f} times as many chains as {peer}, with {delay:.2f} times its delay."
        for peer in ("shortest", "priced")
        if (rejections := comparison.ratio("rejected", peer)) is not None
        and (delay := comparison.ratio("mean_delay_ms", peer))
    ]
    if "dqn" in outcomes:
        findings.append("dqn is the paper's baseline, which is not held to the delay bound.")
    requests = len(scenario.chains) - scenario.settling
    arrived, shares = np.arange(1, requests + 1), np.linspace(0, 1, 101)
    charts = [
        Chart(
            title="Rejections",
            x_label="Chains that have arrived",
            y_label="Chains rejected",
            series=[
                Series(peer, arrived, np.isnan(each.delays_ms).cumsum()) for peer, each in outcomes.items()
            ],
        ),
        Chart(
            title="Delays of the chains that were placed",
            x_label="Delay, ms",
            y_label="Chains with no more",
            y_is_share=True,
            series=[
                Series(peer, np.nanquantile(each.delays_ms, shares), shares)
                for peer, each in outcomes.items()
                if each.rejected < 1
            ],
        ),
    ]
    return Report(
        title=f"{name}: {routes.nodes} nodes, {routes.no_link} links, a load of {scenario.load:.0f} chains",
        findings=findings,
        tables=[Table(columns, rows)],
        charts=charts,
        setting={"Requests": str(requests), "Load": f"{scenario.load:.6g}", "Seed": str(seed)},
    )
