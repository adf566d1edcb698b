"""trimtab's waste beside the tuned peers', and what a backtest costs. docs/backtest.md holds the results.

It reads the traces in $TRIMTAB_DATA/load, or generates some where that is not set.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

import numba
import numpy as np

from benchmarks._timing import table_of, timed
from trimtab_simulator.report import Column, Table
from trimtab_simulator.traces import read_trace
from trimtab_simulator.upf.backtest.comparison import TUNED_PEERS, best_of
from trimtab_simulator.upf.backtest.generated import generated_trace
from trimtab_simulator.upf.backtest.own import OwnSettings, run_trimtab
from trimtab_simulator.upf.backtest.peers import Setting
from trimtab_simulator.upf.backtest.scenario import Objective, Scenario, with_mean_sessions
from trimtab_simulator.upf.backtest.scoring import score
from trimtab_simulator.upf.backtest.tuning import HPA_SETTINGS, run_peer, tune
from trimtab_simulator.upf.pool import MAX_PODS, Holding, PoolSettings
from trimtab_simulator.upf.sessions import advance

DAY_S = 86_400
HOLDS_S = (120, 900)
EXPONENTIAL = tuple(map(Holding.exponential, HOLDS_S))


@dataclass(frozen=True)
class Case:
    holdings: tuple = EXPONENTIAL
    mean_sessions: int = 4000
    max_pods: int = PoolSettings.max_pods
    days: int = 2


REFERENCE, DAY_LONG = "reference", "day-long sessions"
CASES = {
    REFERENCE: Case(),
    "4 pods": Case(mean_sessions=800),
    "100 pods": Case(mean_sessions=20_000, max_pods=MAX_PODS),
    "heavy tails": Case(holdings=tuple(map(Holding.heavy_tailed, HOLDS_S))),
    DAY_LONG: Case(holdings=(Holding.exponential(DAY_S).with_endless(0.05),), days=7),
}


def traces():
    if "TRIMTAB_DATA" in os.environ:
        return [read_trace(path) for path in sorted(Path(os.environ["TRIMTAB_DATA"], "load").glob("*.csv"))]
    return [
        replace(generated_trace(days=7, noise=noise, seed=seed), name=f"generated, {noise:.0%} noise")
        for seed, noise in enumerate((0.02, 0.1, 0.3))
    ]


@numba.njit(nogil=True)
def pods_in_use(pools, arrivals):
    """And the sessions lost, in each tick."""
    pool, played = pools[0], np.zeros((2, len(arrivals)), np.int64)
    for tick, count in enumerate(arrivals):
        played[0, tick] = max(pool.min_pods, np.count_nonzero(pool.sessions[: pool.pods]))
        played[1, tick] = advance(pool, count)
    return played


def run_instant(scenario):
    """Packed sessions, on pods that are paid for only while they hold one: no boot, delay or margin."""
    pools = scenario.fixed_at(scenario.pool.max_pods).started_pool("pack")
    pools.min_pods = scenario.pool.min_pods
    used, lost = pods_in_use(pools, scenario.arrivals.ravel()).reshape(2, scenario.minutes, -1)
    return score(scenario, setting="instant", pods=used.mean(axis=1), lost=lost.sum(axis=1), cut=0)


def play(case, trace, holding, options):
    """Every controller's run. Only the reference setting gets all of them."""
    pool = PoolSettings(holding=holding, max_pods=case.max_pods)
    later = trace.seconds >= options.skip_days * DAY_S
    trace = replace(trace, seconds=trace.seconds[later] - trace.seconds[later][0], values=trace.values[later])
    trace = with_mean_sessions(trace.first(case.days * DAY_S), case.mean_sessions, pool)
    scenario = Scenario(trace, pool, Objective(), seed=options.seed)
    ppo = OwnSettings(model=options.model)
    runs = {"ppo": run_trimtab(scenario, ppo)[0]}
    if case != CASES[REFERENCE]:
        runs["hpa-tuned"] = tune(scenario, HPA_SETTINGS)[1]
        if case == CASES[DAY_LONG]:
            runs["fixed at the peak"] = run_peer(scenario.fixed_at(int(scenario.floor.max())), Setting())
        return runs
    peers = {name: tune(scenario, settings)[1] for name, settings in TUNED_PEERS.items()}
    packed = Scenario(trace, replace(pool, placement="pack"), Objective(), seed=options.seed)
    return runs | peers | {
        "best peer": peers[best_of(peers)],
        "hpa-default": run_peer(scenario, Setting()),
        "erlang": run_trimtab(scenario, OwnSettings(algorithm="erlang"))[0],
        "qlearning": run_trimtab(scenario, OwnSettings(algorithm="qlearning"))[0],
        "ppo, pack": run_trimtab(packed, ppo)[0],
        "instant pods": run_instant(scenario),
        "hpa-packed": tune(packed, HPA_SETTINGS, "pack")[1],
    }  # fmt: skip


def play_all(name, options):
    case = CASES[name]
    print(f"Playing: {name}", file=sys.stderr)
    with ThreadPoolExecutor(options.threads) as threads:
        started = {
            f"{Path(trace.name).stem}, {holding.mean_s:.0f} s": threads.submit(
                play, case, trace, holding, options
            )
            for trace in traces()
            for holding in case.holdings
        }
        return {label: runs.result() for label, runs in started.items()}


def by_trace(played):
    own = ("ppo", "ppo, pack", "qlearning", "erlang", "instant pods")
    names = (*own, *TUNED_PEERS, "hpa-packed", "hpa-default")
    rows = [
        (label, *(f"{runs[name].waste:.1%}" + ("" if runs[name].holds else " ✗") for name in names))
        for label, runs in played.items()
    ]
    return Table([Column("Trace, holding time"), *(Column(name, "s") for name in names)], rows)


def ratio_row(case, played, own, peer, target):
    """A geometric mean over every run, held or not. It needs both wastes above zero."""
    pairs = [(runs[own], runs[peer]) for runs in played.values()]
    ratios = [ours.waste / theirs.waste for ours, theirs in pairs if min(ours.waste, theirs.waste) > 0]
    held = [f"{sum(run.holds for run in runs)} of {len(pairs)}" for runs in zip(*pairs, strict=True)]
    return (
        case,
        f"{own} ÷ {peer}",
        geometric_mean(ratios) if len(ratios) == len(pairs) else None,
        target,
        geometric_mean(ours.pod_hours / theirs.pod_hours for ours, theirs in pairs) - 1,
        *held,
        sum(ours.cut_sessions for ours, _ in pairs),
    )


def waste(options):
    rows = []
    for name in options.cases:
        played = play_all(name, options)
        if name == REFERENCE:
            print(by_trace(played).markdown(), end="\n\n", flush=True)
            pairs = [
                ("ppo", "best peer", "≤ 0.5"),
                ("ppo, pack", "best peer", "≤ 0.4"),
                ("ppo", "erlang", "≤ 0.85"),
                ("qlearning", "erlang", "≤ 1"),
                ("instant pods", "best peer", "none"),
            ]
        elif name == DAY_LONG:
            pairs = [("ppo", "hpa-tuned", "none"), ("ppo", "fixed at the peak", "none")]
        else:
            pairs = [("ppo", "hpa-tuned", "< 1")]
        rows += [ratio_row(name, played, *pair) for pair in pairs]
    columns = [Column("Case"), Column("Waste of"), Column("Ratio", ".3f"), Column("Target")]
    columns += [Column("Pod-hours", "+.1%"), Column("First held"), Column("Second held"), Column("Cut", "d")]
    print(Table(columns, rows).markdown(), end="\n\n", flush=True)


def speed():
    with tempfile.TemporaryDirectory() as name:
        trace, page = generated_trace(days=70, noise=0.1), Path(name, "report.html")
        np.savetxt(Path(name, "trace.csv"), np.column_stack([trace.seconds, trace.values]), "%.3f", ",")
        backtest = ("backtest", Path(name, "trace.csv"), "--mean-sessions", 4000, "--days")
        cases = {
            "`trimtab demo --report`, nothing compiled yet": ("demo", "--report", page),
            "7 days": (*backtest, 7),
            "7 days, `--report`": (*backtest, 7, "--report", page),
            "70 days": (*backtest, 70),
        }
        rows = [timed(label, *line, environment={"NUMBA_CACHE_DIR": name}) for label, line in cases.items()]
    print(table_of(rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["waste", "speed"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--model", type=Path, help="a PPO model in place of the shipped one")
    parser.add_argument("--skip-days", type=int, default=0, help="of each trace, before those played")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    # A child's peak memory starts from its parent's, so this goes first.
    if options.only != "waste":
        speed()
        print()
    if options.only != "speed":
        waste(options)


if __name__ == "__main__":
    main()
