"""Each command that needs no cluster, on a small and a large generated input, from a new process.

A first run also compiles the simulator. `reconciles` times the commands that ask a cluster.
"""

import argparse
import math
import random
import sys
import tempfile
from pathlib import Path

import networkx as nx

from benchmarks._timing import table_of, timed


def walk(folder, rows, step_s, column):
    """A daily cycle around 100, with noise that wanders."""
    chance, noise, lines = random.Random(rows), 0.0, [f"seconds,{column}"]
    for at_s in range(0, rows * step_s, step_s):
        noise = 0.98 * noise + chance.gauss(0, 0.05)
        lines.append(f"{at_s},{100 * math.exp(noise + 0.4 * math.sin(at_s * math.tau / 86_400)):.1f}")
    (path := folder / f"{column}-{rows}.csv").write_text("\n".join(lines))
    return path


def topology(folder, nodes):
    graph = nx.connected_watts_strogatz_graph(nodes, 4, 0.2, seed=nodes)
    nx.write_graphml(graph, path := folder / f"{nodes}.graphml")
    return path


def cases_in(folder):
    backtest, out = ("backtest", "--mean-sessions=4000"), f"--out={folder}"
    return {
        "`--help`": ("--help",),
        "`backtest --help`": ("backtest", "--help"),
        "`reproduce upf-committee --help`": ("reproduce", "upf-committee", "--help"),
        "`demo`, first run": ("demo",),
        "`demo`": ("demo",),
        "`backtest`, an hour": (*backtest, walk(folder, 60, 60, "arrivals")),
        "`backtest`, 14 days": (*backtest, walk(folder, 14 * 1440, 60, "arrivals")),
        "`shape`, 5 minutes, first run": ("shape", walk(folder, 300, 1, "mbit")),
        "`shape`, 5 minutes": ("shape", walk(folder, 300, 1, "mbit")),
        "`shape`, 6 hours": ("shape", walk(folder, 21_600, 1, "mbit")),
        "`place`, 20 nodes": ("place", topology(folder, 20)),
        "`place`, 1,000 nodes": ("place", topology(folder, 1000)),
        "`place --no-dqn`, 1,000 nodes": ("place", topology(folder, 1000), "--no-dqn"),
        "`federate`, 5 sites, first run": ("federate", "--sites=5"),
        "`federate`, 5 sites": ("federate", "--sites=5"),
        "`federate`, 50 sites": ("federate",),
        "`select`, 15 clients": ("select",),
        "`select`, 1,000 clients": ("select", "--clients=1000"),
        "`train chain`, 1,000 chains": ("train", "chain", out, "--chains=1000"),
        "`train chain`, as shipped": ("train", "chain", out),
        "`train traffic`, 100,000 ticks": ("train", "traffic", out, "--steps=100000"),
        "`train traffic`, as shipped": ("train", "traffic", out),
        "`train selector`, 2,000 rounds": ("train", "selector", out, "--steps=2000"),
        "`train selector`, as shipped": ("train", "selector", out),
        "`reproduce closed-loop-shaping`": ("reproduce", "closed-loop-shaping"),
        "`reproduce sfc-fedbcd`, one setting": ("reproduce", "sfc-fedbcd", "--nodes=100", "--batch=128"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the runs whose names hold one of these")
    words = parser.parse_args().words or [""]
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for label, line in cases_in(Path(folder)).items():
            if any(word in label for word in words):
                rows.append(timed(label, *line, environment={"NUMBA_CACHE_DIR": folder}))
                print(rows[-1], file=sys.stderr)
    print(table_of(rows))


if __name__ == "__main__":
    main()
