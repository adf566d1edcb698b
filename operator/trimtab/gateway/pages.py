"""The gateway's HTTP pages. All are read-only: it takes its orders from the API server, or from a file."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from itertools import accumulate

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from trimtab.gateway.dispatch import Gateway
from trimtab.gateway.node import HOLDING_BOUNDS_S, Flaw
from trimtab.gateway.settings import HTTP_PORT
from trimtab.gateway.view import PodView, View

_PREFIX = "trimtab_gateway_"
_TOTALS = {
    "attempts": "Sessions that the SMF asked for.",
    "rejects": "Sessions that no pod took.",
    "overflows": "Sessions admitted above sessionsPerPod.",
    "retransmissions": "Requests that came again.",
    "lost": "Sessions whose pod went or restarted.",
    "restored": "Lost sessions that were set up again.",
}


def view_of(gateway: Gateway) -> View:
    # A pod that is shown as closed must still be closed after a restart.
    gateway.node.journal.flush()
    smf = gateway.node.state.smf
    pods = {
        uid: PodView(
            name=link.tenant.member.name,
            accepting=link.tenant.member.accepting,
            associated=link.associated,
            sessions=link.load if link.tenant.counted else None,
            attempts=link.attempts,
            rejects=link.rejects,
            n3=link.tenant.n3 or None,
            trouble=link.trouble,
        )
        for uid, link in gateway.pool.links.items()
    }
    return View(
        smf=smf.ip if smf else None,
        smf_heard=gateway.smf.reachable,
        unreleased=gateway.release.unreleased,
        pods=pods,
    )


class _Figures(Collector):
    def __init__(self, leading: Callable[[], Gateway | None]) -> None:
        self._leading = leading

    def collect(self) -> Iterator[Metric]:
        gateway = self._leading()
        yield GaugeMetricFamily(f"{_PREFIX}leader", "Whether this replica relays.", int(gateway is not None))
        if gateway is None:
            return
        tally, view = gateway.node.tally, view_of(gateway)
        yield GaugeMetricFamily(f"{_PREFIX}smf_up", "Whether the SMF is heard.", int(view.smf_heard))
        yield GaugeMetricFamily(
            f"{_PREFIX}unreleased", "Dead pods' sessions that the SMF keeps.", view.unreleased
        )
        for name, text in _TOTALS.items():
            yield CounterMetricFamily(_PREFIX + name, text, getattr(tally, name))
        for family, name, text in (
            (GaugeMetricFamily, "sessions", "Sessions on a pod. Absent while they are unknown."),
            (GaugeMetricFamily, "accepting", "Whether a pod is open."),
            (GaugeMetricFamily, "associated", "Whether a pod is associated."),
            (CounterMetricFamily, "attempts", "Sessions asked of a pod."),
            (CounterMetricFamily, "rejects", "Sessions refused at a pod."),
        ):
            metric = family(f"{_PREFIX}pod_{name}", text, labels=["upf"])
            for pod in view.pods.values():
                if (value := getattr(pod, name)) is not None:
                    metric.add_metric([pod.name], value)
            yield metric
        flaws = CounterMetricFamily(
            f"{_PREFIX}not_relayed", "Messages dropped or refused.", labels=["reason"]
        )
        for flaw in Flaw:
            flaws.add_metric([flaw], tally.flaws[flaw])
        yield flaws
        buckets = list(zip([*map(str, HOLDING_BOUNDS_S), "+Inf"], accumulate(tally.holdings), strict=True))
        yield HistogramMetricFamily(
            f"{_PREFIX}holding_seconds", "How long sessions lasted.", buckets, tally.held_s
        )


@asynccontextmanager
async def serve_pages(
    address: str, *, leading: Callable[[], Gateway | None], ready: Callable[[], bool]
) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(_Figures(leading))

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def pool(_: web.Request) -> web.Response:
        gateway = leading()
        return (
            web.json_response(text=view_of(gateway).model_dump_json())
            if gateway
            else web.Response(status=503)
        )

    async def health(request: web.Request) -> web.Response:
        return web.Response(status=200 if request.path == "/healthz" or ready() else 503)

    application = web.Application()
    pages = {"/metrics": metrics, "/pool": pool, "/healthz": health, "/readyz": health}
    application.add_routes(web.get(path, handler) for path, handler in pages.items())
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, HTTP_PORT).start()
        yield
    finally:
        await runner.cleanup()
