"""The agent's duty to shape its node's pods."""

import asyncio
import logging
import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import ValidationError
from pyroute2 import NetlinkError

from trimtab.agent.netns import NetworkNamespace
from trimtab.agent.node import LocalPod, Node
from trimtab.kube.kinds import Kind
from trimtab.kube.mirror import Watch
from trimtab.kube.report import Problem
from trimtab.kube.resource import Resource
from trimtab.traffic import queues
from trimtab.traffic.reports import NodeReport, PodReport
from trimtab.traffic.shaper import Shaper
from trimtab.traffic.spec import TRAFFIC_POLICY, Direction, PodSelector, TrafficPolicySpec
from trimtab.trainer.serving import Served, Serving
from trimtab_models.traffic.law import TICK_S
from trimtab_models.traffic.policy import HEADER, Policy

PINGS_A_TICK = 5
SLOT_S = TICK_S / PINGS_A_TICK
_NO_MODEL: Served[Policy] = Served(None, None, None)
_NOT_FOUND = Problem("NetworkNotFound", "the agent finds no process of the pod; sandboxed runtimes hide them")

log = logging.getLogger(__name__)


class Claim(NamedTuple):
    """A policy. Its selector and interface can be read even when the rest is invalid."""

    seniority: tuple[str, str]
    resource: Resource[TrafficPolicySpec]
    selector: PodSelector
    counted_pods: int
    held: bool = False
    """It is how the policy last applied, and stands in for one that is paused or invalid."""

    @property
    def spec(self) -> TrafficPolicySpec | None:
        """None while it is invalid or paused: whatever it set up stays as it is."""
        try:
            return None if self.held or self.resource.paused else self.resource.spec
        except ValidationError:
            return None

    @property
    def interface(self) -> str | None:
        """The one that it takes. In Observe mode it takes none."""
        raw = self.resource.raw_spec
        return raw["interface"] if raw["mode"] == "Active" else None


def _claim(body: Mapping[str, Any]) -> tuple[Hashable, Claim] | None:
    metadata = body["metadata"]
    if "deletionTimestamp" in metadata:
        return None
    return metadata["namespace"], Claim(
        (metadata["creationTimestamp"], metadata["name"]),
        Resource.of(TRAFFIC_POLICY, body),
        PodSelector.model_validate(body["spec"]["podSelector"]),
        body.get("status", {}).get("pods", 0),
    )


CLAIMS = Watch(kind=Kind.of(TRAFFIC_POLICY), keep=_claim)


class Key(NamedTuple):
    policy: str
    pod: str


@dataclass
class Running:
    shaper: Shaper
    network: NetworkNamespace
    generation: int
    sharers: int


class Shaping:
    watches: Sequence[Watch[Any]] = (CLAIMS,)

    def __init__(self, node: Node) -> None:
        self._node = node
        self._running: dict[Key, Running] = {}
        self._problems: dict[Key, Problem] = {}
        self._serving: dict[str, Serving[Policy]] = {}
        self._served: dict[str, Served[Policy]] = {}
        self._held: dict[str, Claim] = {}
        self._tidied: dict[str, object] = {}
        node.web.router.add_get("/policies/{uid}", self._report)

    async def reconcile(self) -> None:
        pods, networks = self._node.pods(), await self._node.networks()
        self._hold()
        claims = {uid: self._claims_on(pod) for uid, pod in pods.items() if not pod.host_network}
        selected = {Key(claim.resource.uid, uid): claim for uid, found in claims.items() for claim in found}
        await self._follow_models({key.policy: claim for key, claim in selected.items()})
        for key, running in list(self._running.items()):
            if key not in selected or networks.get(key.pod) is not running.network:
                self._stop(key)
        self._problems = {key: problem for key, problem in self._problems.items() if key in selected}
        self._tidied = {uid: state for uid, state in self._tidied.items() if uid in networks}
        for uid, found in claims.items():
            if uid in networks:
                await self._reconcile_pod(pods[uid], networks[uid], found, selected)
            else:
                self._problems |= {Key(claim.resource.uid, uid): _NOT_FOUND for claim in found}

    def _claims_on(self, pod: LocalPod) -> list[Claim]:
        """Oldest first."""
        listed = self._node.cluster.mirror(CLAIMS).group(pod.namespace)
        claims = (claim if claim.spec else self._held.get(uid, claim) for uid, claim in listed.items())
        return sorted(claim for claim in claims if claim.selector.selects(pod.labels))

    def _hold(self) -> None:
        """Remembers each policy as it last applied, for when it is paused or invalid."""
        before, self._held = self._held, {}
        for uid, claim in self._node.cluster.mirror(CLAIMS).everything().items():
            if claim.spec:
                self._held[uid] = claim._replace(held=True)
            elif uid in before:
                self._held[uid] = before[uid]

    async def _follow_models(self, claims: Mapping[str, Claim]) -> None:
        self._serving = {
            uid: self._serving.get(uid) or Serving(self._node.cluster.api, Policy.of) for uid in claims
        }
        self._served = {uid: served for uid, served in self._served.items() if uid in claims}
        for uid, claim in claims.items():
            if (spec := claim.spec) and (adaptive := spec.capacity.adaptive):
                header = HEADER if adaptive.algorithm == "qlearning" else None
                self._served[uid] = await self._serving[uid].follow(claim.resource, adaptive, header)
            elif spec:
                self._served.pop(uid, None)

    async def _reconcile_pod(
        self, pod: LocalPod, network: NetworkNamespace, claims: Sequence[Claim], selected: Mapping[Key, Claim]
    ) -> None:
        owners: dict[str, str] = {}
        kept: set[tuple[str, Direction]] = set()
        for claim in claims:
            key, interface, spec = Key(claim.resource.uid, pod.uid), claim.interface, claim.spec
            if interface and owners.setdefault(interface, claim.resource.name) != claim.resource.name:
                self._stop(key)
                taken = f'the older TrafficPolicy "{owners[interface]}" shapes "{interface}"'
                self._problems[key] = Problem("Overlap", f"{taken}; narrow a podSelector, or merge the two")
                continue
            if spec:
                local_pods = sum(other.policy == key.policy for other in selected)
                sharers = max(claim.counted_pods, local_pods) if spec.capacity.scope == "Shared" else 1
                await self._start(key, network, claim.resource, sharers)
            if interface and not (spec and key in self._problems):
                kept |= {(interface, way) for way in (spec.directions if spec else ("Egress", "Ingress"))}
        # Every pod is looked at once, since its policy may have been deleted while no agent ran.
        if self._tidied.get(pod.uid) != (network, kept):
            try:
                await network.run(partial(queues.restore, kept=kept))
            except (OSError, NetlinkError) as error:
                log.warning("cannot restore the interfaces of %s/%s: %s", pod.namespace, pod.name, error)
            else:
                self._tidied[pod.uid] = network, kept

    async def _start(
        self, key: Key, network: NetworkNamespace, resource: Resource[TrafficPolicySpec], sharers: int
    ) -> None:
        before = self._running.get(key)
        if before and (before.generation, before.sharers) == (resource.generation, sharers):
            return
        self._stop(key)
        self._tidied.pop(key.pod, None)
        make = partial(
            Shaper, spec=resource.spec, sharers=sharers, loops=before.shaper.loops if before else {}
        )
        try:
            self._running[key] = Running(await network.run(make), network, resource.generation, sharers)
        except queues.Refused as refusal:
            self._problems[key] = refusal.problem
        except (OSError, NetlinkError) as error:
            self._problems[key] = Problem("KernelError", f"the kernel refused: {error}")
        else:
            self._problems.pop(key, None)
            log.info("%s/%s is in force on pod %s", resource.namespace, resource.name, key.pod)

    def _stop(self, key: Key) -> None:
        if running := self._running.pop(key, None):
            running.shaper.close()

    async def run(self) -> None:
        """The fast loop. It needs no API server."""
        try:
            due_s = time.monotonic()
            for slot in count():
                due_s = max(due_s, time.monotonic() - SLOT_S / 2) + (SLOT_S if self._running else TICK_S)
                await asyncio.sleep(due_s - time.monotonic())
                # Pods take turns, so that none waits for all the others' decisions.
                for key, running in list(self._running.items()):
                    if (slot + hash(key)) % PINGS_A_TICK == 0:
                        self._tick(key, running)
                    if key in self._running:
                        running.shaper.ping()
        finally:
            for running in self._running.values():
                with suppress(OSError):
                    running.shaper.fall_back()

    def _tick(self, key: Key, running: Running) -> None:
        try:
            running.shaper.tick(self._served.get(key.policy, _NO_MODEL).live)
        except (OSError, KeyError):
            self._stop(key)
            self._problems[key] = Problem("QueueLost", "the interface or its queues went; trying again")

    async def _report(self, request: web.Request) -> web.Response:
        uid = request.match_info["uid"]
        pods = {
            key.pod: running.shaper.report().model_copy(update={"generation": running.generation})
            for key, running in self._running.items()
            if key.policy == uid
        }
        pods |= {
            key.pod: PodReport(problem=fault) for key, fault in self._problems.items() if key.policy == uid
        }
        served = self._served.get(uid, _NO_MODEL)
        report = NodeReport(pods=pods, model=served.status, model_problem=served.problem)
        return web.json_response(text=report.model_dump_json())
