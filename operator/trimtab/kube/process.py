"""The operator's process: kopf watches, logs in and answers probes, and the runtime does the rest."""

import asyncio
import gc
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any

import kopf
import prometheus_client

from trimtab.kube.api import Api, connect
from trimtab.kube.controller import Cluster, Controller
from trimtab.kube.kinds import NAMESPACE
from trimtab.kube.lease import NAME, Lease
from trimtab.kube.mirror import Mirror
from trimtab.kube.runtime import Runtime, Service, persist
from trimtab.kube.secrets import Secrets
from trimtab.kube.telemetry import Reports
from trimtab.outbound import new_session

HOME = "trimtab-system"
COMPARE_EVERY_S = 120
FIRST_COMPARE_S = 5


async def operate(
    controllers: Sequence[Callable[[Cluster], Controller]],
    *,
    namespaces: Sequence[str],
    lease_namespace: str | None,
    health_port: int | None,
    metrics_port: int | None,
    services: Sequence[Service] = (),
) -> None:
    # Each tick parses some 200,000 short-lived containers. By default that starts several full collections.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    # kopf's watches follow no proxy either.
    async with connect(proxied=False) as api, new_session() as http:
        lease = Lease(
            api,
            namespace=lease_namespace or await _home(api, namespaces),
            name=NAME,
            identity=os.environ.get("POD_ID") or f"{socket.gethostname()}-{secrets.token_hex(4)}",
        )
        fenced = api.fenced(lease.held)
        cluster = Cluster(api=fenced, http=http, secrets=Secrets(fenced), namespaces=namespaces)
        runtime = Runtime(cluster, lease, [make(cluster) for make in controllers])
        if metrics_port:
            prometheus_client.REGISTRY.register(Reports(runtime.workers, lease.held))
            prometheus_client.start_http_server(metrics_port)
        await run_beside_kopf(lambda: runtime.run(services), runtime.mirrors, cluster, health_port)


async def _home(api: Api, namespaces: Sequence[str]) -> str:
    """Outside a cluster, contend with the installed operator if there is one."""
    if namespaces:
        return namespaces[0]
    return HOME if await api.get(NAMESPACE, None, HOME) else "default"


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf would copy every object of every event, for change handlers that there are none of."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


async def run_beside_kopf(
    work: Callable[[], Coroutine[Any, Any, None]],
    mirrors: Sequence[Mirror[Any]],
    cluster: Cluster,
    health_port: int | None,
) -> None:
    registry, settings, stop = kopf.OperatorRegistry(), kopf.OperatorSettings(), asyncio.Event()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    # A list of 10,000 pods in one piece stalls the loop for seconds, and doubles the memory.
    settings.watching.chunk_size = 500
    settings.queueing.idle_timeout = 0.5
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for mirror in mirrors:
        _feed(mirror, cluster.api, registry, settings)

    # This waits for the CRDs too: kopf looks for each kind once, and would never watch one that came later.
    await asyncio.gather(*(_list(each, each.fill, cluster) for each in mirrors if each.watch.awaited))

    async def work_and_compare() -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_keep_comparing(mirrors, cluster))
            await work()

    running = asyncio.create_task(work_and_compare())
    running.add_done_callback(lambda _: stop.set())

    @kopf.on.cleanup(registry=registry)
    async def stop_working(**_: Any) -> None:
        running.cancel()
        await asyncio.wait([running])

    try:
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            clusterwide=not cluster.namespaces,
            namespaces=cluster.namespaces,
            liveness_endpoint=f"http://0.0.0.0:{health_port}/healthz" if health_port else None,
            stop_flag=stop,
        )
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running


async def _list(
    mirror: Mirror[Any], how: Callable[[Api, Sequence[str]], Awaitable[None]], cluster: Cluster
) -> None:
    await persist(partial(how, cluster.api, cluster.namespaces), f"list {mirror.watch.kind.plural}")


async def _keep_comparing(mirrors: Sequence[Mirror[Any]], cluster: Cluster) -> None:
    # For what was deleted between our first list and kopf's.
    await asyncio.sleep(FIRST_COMPARE_S)
    for mirror in (mirror for mirror in mirrors if mirror.watch.awaited):
        await _list(mirror, mirror.compare, cluster)
    for mirror in cycle(mirrors):
        await asyncio.sleep(COMPARE_EVERY_S / len(mirrors))
        await _list(mirror, mirror.compare, cluster)


def _feed(
    mirror: Mirror[Any], api: Api, registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings
) -> None:
    """An event handler adds no finalizer and writes nothing, unlike kopf's timers and change handlers."""
    watch = mirror.watch
    if watch.labels:
        settings.watching.label_selectors[watch.kind.coordinates] = watch.labels
    if watch.fields:
        settings.watching.field_selectors[watch.kind.coordinates] = watch.fields

    @kopf.on.event(*watch.kind.coordinates, registry=registry, id=f"{watch.kind.plural}-{id(watch)}")
    async def feed(event: kopf.RawEvent, **_: Any) -> None:
        body = event["object"]
        api.saw(watch.kind, body)
        if event["type"] == "DELETED":
            mirror.forget(body["metadata"]["uid"])
        else:
            mirror.store(body)
