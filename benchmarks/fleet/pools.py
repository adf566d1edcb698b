"""Many pools on a real API server: their objects, and the server of their load. No pod really runs."""

import asyncio
import math
import ssl
import time
from datetime import UTC, datetime

import aiohttp
from aiohttp import web

from tests.apiserver.rig import deployment, scaler
from tests.cluster import hpa, wait_until
from trimtab.standins.exposition import ATTEMPTS, SESSIONS

PODS = 10
POOLS_PER_NAMESPACE = 20
HOLD_S = 20
USUAL, STEPPED = 50, 130
"""Sessions on a pod, of 100. The first needs no more than the ten pods, under either autoscaler."""
METRICS_API = f"{hpa.GROUP}/{hpa.VERSION}"


def namespace_of(pool):
    return f"site-{pool // POOLS_PER_NAMESPACE}"


def number_of(name):
    return int(name.split("-")[1])


class Load:
    """A page for Prometheus, and the same figures for the HPA controller, which gets them with no delay."""

    def __init__(self):
        self.pools = 0
        self.stepped_s = {}
        self.asked_by_hpa = set()
        self._began_s = time.monotonic()

    def sessions(self, pool):
        ripple = round(2 * math.sin(time.monotonic() / 40 + pool))
        return (STEPPED if pool in self.stepped_s else USUAL) + ripple

    def attempts(self, pool):
        now_s = time.monotonic()
        steady = USUAL * (now_s - self._began_s) / HOLD_S
        if pool not in self.stepped_s:
            return int(steady)
        return int(steady + (STEPPED - USUAL) * (1 + (now_s - self.stepped_s[pool]) / HOLD_S))

    async def page(self, _):
        lines = []
        for pool in range(self.pools):
            series = {SESSIONS: self.sessions(pool), ATTEMPTS: self.attempts(pool), "pfcp_peers_active": 1}
            for pod in range(PODS):
                labels = f'{{namespace="{namespace_of(pool)}",pod="upf-{pool}-{pod}"}}'
                lines += [f"{name}{labels} {value}\n" for name, value in series.items()]
        return web.Response(text="".join(lines))

    async def discovery(self, _):
        resource = {"name": "pods/*", "namespaced": True, "kind": "MetricValueList", "verbs": ["get"]}
        listing = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": METRICS_API}
        return web.json_response(listing | {"resources": [resource]})

    async def for_hpa(self, request):
        pool = number_of(request.query["labelSelector"].partition("=")[2])
        self.asked_by_hpa.add(pool)
        items = [
            {
                "describedObject": {
                    "kind": "Pod",
                    "namespace": namespace_of(pool),
                    "name": f"upf-{pool}-{n}",
                },
                "metric": {"name": SESSIONS},
                "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
                "value": str(self.sessions(pool)),
            }
            for n in range(PODS)
        ]
        return web.json_response({"kind": "MetricValueList", "apiVersion": METRICS_API, "items": items})

    async def serve(self, port, tls_port, pair):
        application = web.Application()
        application.router.add_get("/metrics", self.page)
        application.router.add_get(f"/apis/{METRICS_API}", self.discovery)
        application.router.add_get(f"/apis/{METRICS_API}/namespaces/{{rest:.*}}", self.for_hpa)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*pair)
        await web.TCPSite(runner, "127.0.0.1", port).start()
        await web.TCPSite(runner, "127.0.0.1", tls_port, ssl_context=context).start()
        return runner


class Pools:
    """Writes the objects that the workload controllers and the kubelets would."""

    def __init__(self, kube):
        context = ssl.create_default_context(cafile=kube.session.verify)
        context.load_cert_chain(*kube.session.cert)
        self._kube = kube
        connector = aiohttp.TCPConnector(ssl=context, limit=16)
        self.session = aiohttp.ClientSession(
            kube.server, connector=connector, timeout=aiohttp.ClientTimeout()
        )

    def path(self, pool, kind, *rest):
        return self._kube.within(None if pool is None else namespace_of(pool)).path(kind, *rest)

    async def send(self, method, path, body=None):
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        async with self.session.request(method, path, json=body, headers=headers) as answer:
            assert answer.ok, await answer.text()
            return await answer.json()

    async def create(self, pool, body):
        return await self.send("POST", self.path(pool, body["kind"]), body)

    async def make(self, pools):
        for pool in pools[::POOLS_PER_NAMESPACE]:
            await self.add_namespace(namespace_of(pool))
        await asyncio.gather(*map(self.add_pool, pools))

    async def add_namespace(self, name):
        await self.create(None, {"kind": "Namespace", "metadata": {"name": name}})
        wait_until(
            lambda: self._kube.within(name).find("ServiceAccount", "default"), "an account", every_s=0.05
        )

    async def add_pool(self, pool, pods=PODS):
        def child(kind, name, owner):
            reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
            reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata = {"name": name, "labels": {"app": f"upf-{pool}"}, "ownerReferences": [reference]}
            return {"kind": kind, "metadata": metadata}

        name = f"upf-{pool}"
        body = deployment(pods, {"app": name}) | {"metadata": {"name": name}}
        workload = await self.create(pool, body)
        replica_set = await self.create(pool, child("ReplicaSet", name, workload) | {"spec": body["spec"]})
        for index in range(pods):
            pod = child("Pod", f"{name}-{index}", replica_set) | {"spec": body["spec"]["template"]["spec"]}
            await self.create(pool, pod)
            conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
            status = {"phase": "Running", "podIP": "127.0.0.1", "conditions": conditions}
            await self.send("PATCH", self.path(pool, "Pod", f"{name}-{index}", "status"), {"status": status})
        await self.settle(pool, workload)

    async def settle(self, pool, workload):
        status = {
            "observedGeneration": workload["metadata"]["generation"],
            "replicas": workload["spec"]["replicas"],
        }
        await self.send("PATCH", self.path(pool, "Deployment", f"upf-{pool}", "status"), {"status": status})

    async def reset(self, pool):
        change = {"spec": {"replicas": PODS}}
        await self.settle(
            pool, await self.send("PATCH", self.path(pool, "Deployment", f"upf-{pool}"), change)
        )

    async def add_scaler(self, pool, prometheus_url):
        name, metrics = f"upf-{pool}", {"prometheus": {"url": prometheus_url}}
        await self.create(
            pool, scaler(name, scaleTargetRef={"name": name}, minReplicas=PODS, metrics=metrics)
        )

    async def add_hpa(self, pool):
        limits = {"target": 70, "min_replicas": PODS, "max_replicas": 2 * PODS}
        await self.create(pool, hpa.autoscaler(f"upf-{pool}", SESSIONS, **limits))

    async def register_metrics(self, port):
        service = {"kind": "Service", "metadata": {"name": "load"}}
        await self.create(0, service | {"spec": {"type": "ExternalName", "externalName": "localhost"}})
        await self.create(None, hpa.api_service(namespace_of(0), "load", port))
