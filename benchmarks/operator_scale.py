"""A thousand UPFScalers on a real API server, and then a thousand HPAs on the same pools.

It takes ten minutes, on Linux; docs/figures.md explains it.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.fleet.pools import PODS, Load, Pools, number_of
from tests.apiserver.rig import Operator, install
from tests.cluster import ControlPlane
from tests.cluster.control_plane import free_ports
from tests.cluster.programs import flags

TICK_S = 5
WINDOW_S = 60
STEPS_OVER_S = 15
PATIENCE_S = 900
SETTINGS = {
    # Lets an APIService name a server on loopback.
    "kube-apiserver": flags(enable_aggregator_routing="false"),
    "kube-controller-manager": flags(controllers="horizontalpodautoscaling,serviceaccount"),
}
LAG = "trimtab_decision_lag_seconds"


def say(message):
    print(f"{time.strftime('%T')} {message}", file=sys.stderr)


async def until(check, every_s=1.0):
    async with asyncio.timeout(PATIENCE_S):
        while True:
            with suppress(aiohttp.ClientError):
                if await check():
                    return
            await asyncio.sleep(every_s)


def samples(text, prefix):
    lines = "\n".join(line for line in text.splitlines() if line.startswith(prefix))
    return [sample for family in text_string_to_metric_families(lines) for sample in family.samples]


def cpu_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) / 1024)


class Run:
    def __init__(self, control_plane, http):
        self.cluster, self.folder, self.http = control_plane.cluster, control_plane.folder, http
        self.control_plane, self.load, self.pools = control_plane, Load(), Pools(control_plane.kube)

    async def start_monitoring(self):
        page_port, self.tls_port, port = free_ports(3)
        pair = self.control_plane.authority.issue("load", "/CN=load")
        self.server = await self.load.serve(page_port, self.tls_port, pair)
        job = {"job_name": "upf", "static_configs": [{"targets": [f"127.0.0.1:{page_port}"]}]}
        config = self.folder / "prometheus.json"
        config.write_text(json.dumps({"global": {"scrape_interval": f"{TICK_S}s"}, "scrape_configs": [job]}))
        self.prometheus = self.control_plane.daemons.start(
            "prometheus",
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={self.folder / 'prometheus'}",
            f"--web.listen-address=127.0.0.1:{port}",
        )
        self.prometheus_url = f"http://127.0.0.1:{port}"

    async def decisions(self, operator):
        """How many were made, and how many of those before the next tick."""
        address = f"http://127.0.0.1:{operator.metrics_port}/metrics?name[]={LAG}_bucket"
        async with self.http.get(address) as answer:
            buckets = {float(each.labels["le"]): each.value for each in samples(await answer.text(), LAG)}
        return buckets[float("inf")], buckets[TICK_S]

    async def writes(self):
        async with self.pools.session.get("/metrics") as answer:
            counts = Counter()
            for _, labels, value, *_ in samples(await answer.text(), "apiserver_request_total"):
                if labels["verb"] not in ("GET", "LIST", "WATCH") and labels["resource"]:
                    counts["/".join(filter(None, (labels["resource"], labels["subresource"])))] += int(value)
        return counts

    async def add_pools(self, numbers):
        say(f"Making {len(numbers) * PODS} pods")
        await self.pools.make(numbers)
        self.load.pools = numbers.stop

    async def add_scalers(self, numbers):
        async def warm():
            scalers = (await self.pools.send("GET", self.pools.path(None, "UPFScaler")))["items"]
            return all(each.get("status", {}).get("accepting") == PODS for each in scalers)

        say(f"Making {len(numbers)} UPFScalers")
        await asyncio.gather(*(self.pools.add_scaler(pool, self.prometheus_url) for pool in numbers))
        await until(warm, every_s=5)
        await asyncio.sleep(3 * TICK_S)

    async def watch_quietly(self, operator, scalers):
        say(f"Measuring {scalers} UPFScalers among {self.load.pools * PODS} pods")
        written = await self.writes()
        # Just before a tick, so that the window holds whole ticks.
        await asyncio.sleep(-(time.monotonic() + 0.2) % TICK_S)
        used_s, (_, timely) = cpu_s(operator.process), await self.decisions(operator)
        await asyncio.sleep(WINDOW_S - 1)
        await asyncio.sleep(-(time.monotonic() + 0.2) % TICK_S)
        timely = (await self.decisions(operator))[1] - timely
        return {
            "on_time": round(min(1, timely / (scalers * WINDOW_S / TICK_S)), 4),
            "cpu_cores": round((cpu_s(operator.process) - used_s) / WINDOW_S, 3),
            "rss_mib": peak_mib(operator.process),
            "writes_per_minute": dict(await self.writes() - written),
        }

    async def step(self, chosen):
        """The seconds from each pool's step in load to the write that raises its replicas."""
        say(f"Stepping the load of {len(chosen)} pools")
        path, latencies_s = self.pools.path(None, "Deployment"), {}
        listing = await self.pools.send("GET", path)
        version = listing["metadata"]["resourceVersion"]
        sizes = Counter(each["spec"]["replicas"] for each in listing["items"])
        assert set(sizes) == {PODS}, f"pools grew under a steady load: {sizes}"

        async def raise_loads():
            for pool in chosen:
                self.load.stepped_s[pool] = time.monotonic()
                await asyncio.sleep(STEPS_OVER_S / len(chosen))

        async with (
            asyncio.timeout(PATIENCE_S),
            asyncio.TaskGroup() as tasks,
            self.pools.session.get(path, params={"watch": "true", "resourceVersion": version}) as events,
        ):
            tasks.create_task(raise_loads())
            while len(latencies_s) < len(chosen):
                workload = json.loads(await events.content.readline())["object"]
                pool = number_of(workload["metadata"]["name"])
                if workload["spec"]["replicas"] > PODS and pool in self.load.stepped_s:
                    latencies_s.setdefault(pool, time.monotonic() - self.load.stepped_s[pool])
        ordered = sorted(latencies_s.values())
        return {"median": round(statistics.median(ordered), 1), "most": round(ordered[-1], 1)}

    async def start_operator(self, name):
        kubeconfig = self.cluster.kubeconfig_of("trimtab-system", "trimtab-operator")
        return Operator(self.cluster, self.folder / name, kubeconfig=kubeconfig)

    async def restart(self, scalers):
        async def made(count):
            return (await self.decisions(operator))[0] >= count

        async def all_decided():
            async with self.http.get(f"http://127.0.0.1:{operator.metrics_port}/metrics") as answer:
                return (await answer.text()).count("\ntrimtab_upf_desired_pods{") == scalers

        say("Restarting the operator")
        with await self.start_operator("restarted") as operator:
            began_s = time.monotonic()
            await until(lambda: made(1), every_s=0.1)
            first_s = time.monotonic() - began_s
            # The whole page is costly to make, so it is asked for only once it may be full.
            await until(lambda: made(scalers), every_s=0.2)
            await until(all_decided, every_s=0.5)
            starts_s = {"first": round(first_s, 1), "every_scaler": round(time.monotonic() - began_s, 1)}
            leader = operator
            with await self.start_operator("standby") as operator:
                await asyncio.sleep(4 * TICK_S)
                peak = max(peak_mib(leader.process), peak_mib(operator.process))
                leader.process.kill()
                began_s = time.monotonic()
                await until(lambda: made(1), every_s=0.1)
                return starts_s | {"standby_after_a_kill": round(time.monotonic() - began_s, 1)}, peak

    async def hand_to_hpas(self, chosen):
        async def all_synced():
            return len(self.load.asked_by_hpa) == self.load.pools

        say(f"Making {self.load.pools} HPAs")
        self.prometheus.kill()
        self.load.stepped_s.clear()
        await asyncio.gather(*map(self.pools.reset, chosen))
        await self.pools.register_metrics(self.tls_port)
        await asyncio.gather(*map(self.pools.add_hpa, range(self.load.pools)))
        await until(all_synced)
        # The first round also writes each HPA's first status and Events.
        self.load.asked_by_hpa.clear()
        await until(all_synced)


async def measure(control_plane, scalers):
    few = scalers // 10
    chosen = random.Random(0).sample(range(scalers), few)
    async with aiohttp.ClientSession() as http:
        run = Run(control_plane, http)
        await run.start_monitoring()
        await run.add_pools(range(few))
        with await run.start_operator("first") as operator:
            await run.add_scalers(range(few))
            tenth = await run.watch_quietly(operator, few)
            await run.add_pools(range(few, scalers))
            among_others = await run.watch_quietly(operator, few)
            await run.add_scalers(range(few, scalers))
            results = await run.watch_quietly(operator, scalers)
            say(results)
            own_s = await run.step(chosen)
            results["rss_mib"] = peak_mib(operator.process)
        start_s, restarted_mib = await run.restart(scalers)
        results["rss_mib"] = max(results["rss_mib"], restarted_mib)
        say(f"{own_s} {start_s}")
        await run.hand_to_hpas(chosen)
        hpa_s = await run.step(chosen)
        await run.pools.session.close()
        await run.server.cleanup()
    return results | {
        "latency_vs_hpa": round(own_s["median"] / hpa_s["median"], 2),
        "step_to_write_s": {"trimtab": own_s, "hpa": hpa_s},
        "start_to_decision_s": start_s,
        "a_tenth": tenth,
        "a_tenth_among_unrelated_pods": among_others,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scalers", type=int, default=1000, choices=range(200, 2001, 200))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder, settings=SETTINGS) as control_plane:
        install(control_plane.cluster)
        results = asyncio.run(measure(control_plane, options.scalers))
    if options.json:
        print(json.dumps(results))
    else:
        Console().print(results)


if __name__ == "__main__":
    main()
