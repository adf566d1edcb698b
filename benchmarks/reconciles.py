"""One resource of each kind, small and large, on a real API server; and the commands that ask about it.

No pod really runs: a server of the benchmark's own answers for the UPFs and the agents.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from benchmarks._timing import timed
from benchmarks.fleet.pools import Pools, namespace_of
from benchmarks.operator_scale import SETTINGS, TICK_S, cpu_s, peak_mib, until
from tests.apiserver.rig import Operator, install, scaler
from tests.apiserver.traffic_rig import adaptive, policy
from tests.apiserver.trainer_rig import Trainer, install_trainer
from tests.cluster import ControlPlane, wait_until
from tests.cluster.control_plane import free_ports
from tests.e2e.chain.manifests import function, sfc_chain
from trimtab.agent.address import NAMESPACE as AGENTS
from trimtab.crds import DEFINITIONS
from trimtab.federation.identity import Identity, new_secret
from trimtab.kube.secrets import SECRET_LABEL
from trimtab.standins.exposition import Fault, render
from trimtab.traffic.reports import LaneReport, LinkReport, NodeReport, PodReport
from trimtab_simulator.report import Column, Table

TICKS = 4
READY = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
ZONE = "topology.kubernetes.io/zone"


class Site:
    """A control plane for one case. Its one pool, number 0, gives the namespace."""

    def __init__(self, control_plane):
        self.cluster, self.folder, self.pools = (
            control_plane.cluster,
            control_plane.folder,
            Pools(control_plane.kube),
        )
        self.kube = control_plane.kube.within(namespace_of(0))
        self.servers = []
        (self.port,) = free_ports(1)

    async def serve(self, handler, *addresses):
        self.servers.append(runner := web.ServerRunner(web.Server(handler, access_log=None)))
        await runner.setup()
        for address in addresses:
            await web.TCPSite(runner, address, self.port, backlog=2048).start()

    async def add(self, body, status, namespace=None):
        path = self.kube.within(namespace or self.kube.namespace).path
        made = await self.pools.send("POST", path(body["kind"]), body)
        await self.pools.send(
            "PATCH", path(body["kind"], made["metadata"]["name"], "status"), {"status": status}
        )
        return made["metadata"]["uid"]

    async def add_pod(self, name, labels, node, *, address="127.0.0.1", namespace=None, **container):
        spec = {"nodeName": node, "containers": [{"name": "main", "image": "main", **container}]}
        body = {"kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}
        return await self.add(body, {"phase": "Running", "podIP": address, "conditions": READY}, namespace)

    async def play_kubelets(self):
        """Starts a pod for each function of a chain."""
        for workload in self.kube.list("Deployment", "trimtab.io/chain"):
            name, template = workload["metadata"]["name"], workload["spec"]["template"]
            if not self.kube.find("Pod", name):
                (required,) = template["spec"]["affinity"]["nodeAffinity"].values()
                (node,) = required["nodeSelectorTerms"][0]["matchFields"][-1]["values"]
                await self.add_pod(name, template["metadata"]["labels"], node)


async def upfs(site, pods):
    async def page(_):
        attempts = int(time.monotonic() * 2)
        return web.Response(text=render(sessions=40, attempts=attempts, rejects=0, peers=1, fault=Fault.NONE))

    await site.serve(page, "127.0.0.1")
    await site.pools.add_pool(0, pods)
    sizes = {"minReplicas": pods, "maxReplicas": pods}
    return scaler(scaleTargetRef={"name": "upf-0"}, metrics={"port": site.port}, **sizes)


async def shaped_pods(site, nodes, pods_each, classes):
    names = [f"class-{number}" for number in range(classes)]
    figures = {"committed_bps": 1e5, "ceiling_bps": 1e7, "throughput_bps": 1e5, "delay_s": 0.01, "late": 0}
    lanes = [LaneReport(name=name, packets=9, drops=0, **figures) for name in (*names, "default")]
    link = LinkReport(direction="Egress", rate_bps=1e7, throughput_bps=1e6, lanes=lanes)
    pages = {}

    async def add_node(number):
        node, address = f"node-{number}", f"127.2.0.{number + 1}"
        agent = {"address": address, "ports": [{"name": "metrics", "containerPort": site.port}]}
        await site.add_pod(node, {"app.kubernetes.io/name": AGENTS}, node, namespace=AGENTS, **agent)
        uids = [await site.add_pod(f"app-{number}-{n}", {"app": "app"}, node) for n in range(pods_each)]
        report = NodeReport(pods=dict.fromkeys(uids, PodReport(generation=1, leaves="pfifo", links=[link])))
        pages[address] = report.model_dump_json()

    async def page(request):
        return web.json_response(text=pages[request.url.host])

    await site.pools.add_namespace(AGENTS)
    await asyncio.gather(*map(add_node, range(nodes)))
    await site.serve(page, *pages)
    matched = [{"name": name, "match": [{"port": 1 + n}], "committed": "50k"} for n, name in enumerate(names)]
    return policy(capacity=adaptive("192.0.2.1"), classes=matched)


async def chain_on(site, nodes, functions):
    async def add_node(number):
        name, room = f"node-{number}", {"cpu": str(4 + number % 5), "memory": "16Gi", "pods": "110"}
        node = {"kind": "Node", "metadata": {"name": name, "labels": {ZONE: f"zone-{number % 7}"}}}
        await site.add(node, {"allocatable": room, "conditions": READY[:1]})
        await site.pools.send("PATCH", site.kube.path("Node", name), {"spec": {"taints": None}})
        for other in range(3):
            await site.add_pod(f"other-{number}-{other}", {}, name, resources={"requests": {"cpu": "1"}})

    await asyncio.gather(*map(add_node, range(nodes)))
    return sfc_chain("web", "node-0", "node-4", [function(f"step-{n}", cpu="1") for n in range(functions)])


async def committee(site, sites):
    """Only this site's trainer runs, so it finds each peer's port closed."""
    ports, keys = free_ports(sites), [new_secret() for _ in range(sites)]
    peers = [
        {
            "name": f"site-{n}",
            "url": f"https://127.0.0.1:{port}",
            "certificate": Identity.of(own).certificate.text,
        }
        for n, (port, own) in enumerate(zip(ports, keys, strict=True))
    ]
    secret = {"kind": "Secret", "metadata": {"name": "keys", "labels": {SECRET_LABEL: "true"}}}
    site.kube.create(secret | {"stringData": {name: value.decode() for name, value in keys[0].items()}})
    spec = {"site": "site-0", "identity": {"name": "keys"}, "port": ports[0], "peers": peers}
    return {
        "apiVersion": "trimtab.io/v1alpha1",
        "kind": "Federation",
        "metadata": {"name": "all"},
        "spec": spec,
    }


CASES = {
    "UPFScaler, 3 pods": (partial(upfs, pods=3), "Scaling"),
    "UPFScaler, 1,000 pods": (partial(upfs, pods=1000), "Scaling"),
    "TrafficPolicy, 2 classes, 2 pods": (partial(shaped_pods, nodes=1, pods_each=2, classes=2), "Shaping"),
    "TrafficPolicy, 16 classes, 1,000 pods on 100 nodes": (
        partial(shaped_pods, nodes=100, pods_each=10, classes=16),
        "Shaping",
    ),
    "SFCChain, 2 functions, 5 nodes": (partial(chain_on, nodes=5, functions=2), "Serving"),
    "SFCChain, 16 functions, 2,000 nodes": (partial(chain_on, nodes=2000, functions=16), "Serving"),
    "Federation, 4 sites": (partial(committee, sites=4), "NoQuorum"),
    "Federation, 64 sites": (partial(committee, sites=64), "NoQuorum"),
}


async def measure(control_plane, make, settled):
    async def status():
        return (await site.pools.send("GET", site.kube.path(kind, name))).get("status", {})

    async def has_settled():
        await site.play_kubelets()
        return settled in [each["reason"] for each in (await status())["conditions"]]

    async def leads():
        return any(each["metadata"]["name"] == lease for each in site.kube.within(None).list("Lease"))

    site = Site(control_plane)
    await site.pools.add_namespace(site.kube.namespace)
    resource = await make(site)
    kind, name = resource["kind"], resource["metadata"]["name"]
    with ExitStack() as stack:
        if kind == "Federation":
            controller, lease = Trainer(site.cluster, site.folder), "trimtab-trainer"
            stack.callback(controller.kill)
            controller.start()
        else:
            controller, lease = stack.enter_context(Operator(site.cluster, site.folder)), "trimtab-operator"
        await until(leads)
        # A kind's first list fills the API server's cache. Usually that is the garbage collector's.
        for definition in DEFINITIONS:
            wait_until(partial(site.kube.request, "GET", site.kube.path(definition.kind)), "a list")
        await asyncio.sleep(2)
        began_s = time.monotonic()
        site.kube.create(resource)
        await until(status, every_s=0.02)
        first_s = time.monotonic() - began_s
        with suppress(TimeoutError):
            await asyncio.wait_for(until(has_settled), 6 * TICK_S)
        await asyncio.sleep(TICK_S)
        used_s = cpu_s(controller.process)
        await asyncio.sleep(TICKS * TICK_S)
        tick_ms = 1000 * (cpu_s(controller.process) - used_s) / TICKS
        assert await has_settled(), await status()
        asked = [
            await asyncio.to_thread(timed, command, command, name, "-n", site.kube.namespace, statuses=(0, 1))
            for command in ("explain", "check")
        ]
        row = first_s, tick_ms, peak_mib(controller.process), *(seconds for _, seconds, *_ in asked)
    await asyncio.gather(site.pools.session.close(), *(server.cleanup() for server in site.servers))
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    words, rows = parser.parse_args().words or [""], []
    for label in (label for label in CASES if any(word in label for word in words)):
        with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder), settings=SETTINGS) as plane:
            os.environ["KUBECONFIG"] = plane.cluster.kubeconfig
            install(plane.cluster)
            install_trainer(plane.cluster)
            rows.append((label, *asyncio.run(measure(plane, *CASES[label]))))
        print(rows[-1], file=sys.stderr)
    columns = [
        Column("Resource"),
        Column("Seconds to its first status", ".2f"),
        Column("CPU ms a tick", ".0f"),
        Column("Peak MiB"),
        Column("`explain`, s", ".2f"),
        Column("`check`, s", ".2f"),
    ]
    print(Table(columns, rows).markdown())


if __name__ == "__main__":
    main()
