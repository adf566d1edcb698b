"""One UPFScaler's workload and pods: a recent view of them, and the writes that change them."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Iterable
from dataclasses import replace
from enum import StrEnum

from trimtab.kube.api import Conflict
from trimtab.kube.controller import Cluster
from trimtab.kube.kinds import BUDGET, POD
from trimtab.kube.objects import MANAGED_BY
from trimtab.kube.resource import Resource
from trimtab.upf import marks, watches
from trimtab.upf.blockers import target_of
from trimtab.upf.marking import Marker
from trimtab.upf.pods import Pod
from trimtab.upf.spec import UPFScalerSpec
from trimtab.upf.workload import Workload, read_workload

REREAD_S = 120
"""A quiet pool is read again about this often, in case a watch has gone silent."""
OBSERVED_TRIES = 10


class Protection(StrEnum):
    GUARD = "Guard"
    GATE = "ReadinessGate"
    NONE = "NoGuard"


class Pool:
    """Watches only say when to look. What is acted on is read from the API server, after our own writes."""

    workload: Workload

    def __init__(self, cluster: Cluster, scaler: Resource[UPFScalerSpec]) -> None:
        self.marker = Marker(cluster.api, scaler.namespace)
        self._cluster = cluster
        self._scaler = scaler
        self._target = target_of(scaler)
        self._pods: dict[str, Pod] = {}
        self._exists = False
        self._versions = (-1, -1)
        self._good_until_s = -math.inf
        self._budgeted: int | None = None

    @property
    def pods(self) -> list[Pod]:
        return list(self._pods.values())

    def pod(self, name: str) -> Pod:
        return self._pods[name]

    @property
    def protection(self) -> Protection:
        if all(self._cluster.mirror(part).group(watches.GUARD_NAME) for part in watches.GUARD_PARTS):
            return Protection.GUARD
        return Protection.GATE if self.workload.gated else Protection.NONE

    def must_move(self, pod: Pod) -> bool:
        going = self._cluster.mirror(watches.GOING_NODES).group(pod.node).values()
        # A pod that tolerates a cordon could be replaced on the same node, for ever.
        evicted = any(pod.minds_cordons or not merely_cordoned for merely_cordoned in going)
        return self.workload.movable and (pod.drain_asked or evicted)

    def doubt(self) -> None:
        self._good_until_s = -math.inf

    async def refresh(self) -> bool:
        """Whether the workload exists."""
        target = self._target
        versions = (
            self._cluster.mirror(watches.WORKLOADS[target.kind]).version(target),
            self._cluster.mirror(watches.PODS).version(self._scaler.uid),
        )
        if time.monotonic() < self._good_until_s and self._is_old_news(versions):
            self._versions = versions
            return self._exists
        self.doubt()
        found = await read_workload(self._cluster.api, target.namespace, target.kind, target.name)
        self._versions, self._exists, self._pods = versions, found is not None, {}
        if found:
            self.workload, self._pods = found[0], {pod.name: pod for pod in found[1]}
        if not found or self._is_quiet():
            self._good_until_s = time.monotonic() + REREAD_S * random.uniform(0.5, 1.5)
        return self._exists

    def _is_old_news(self, versions: tuple[int, int]) -> bool:
        """A watch also brings what has been read already: its first list, and our own writes."""
        if versions == self._versions:
            return True
        if not self._exists:
            return False
        workloads = self._cluster.mirror(watches.WORKLOADS[self._target.kind]).group(self._target)
        pods = self._cluster.mirror(watches.PODS).group(self._scaler.uid)
        watched = list(workloads.values()), {uid: version for uid, (_, version) in pods.items()}
        read = [self.workload.version], {pod.uid: pod.version for pod in self.pods}
        return all(versions[part] == self._versions[part] or watched[part] == read[part] for part in (0, 1))

    def _is_quiet(self) -> bool:
        workload = self.workload
        whole = len(self._pods) == workload.replicas and all(pod.ready for pod in self.pods)
        return whole and workload.settled and not workload.outdated

    async def change(self, writes: Iterable[Awaitable[Pod]]) -> None:
        """Waits for all of the marker's writes, and then raises the first failure."""
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        self._pods |= {pod.name: pod for pod in outcomes if isinstance(pod, Pod)}
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                self.doubt()
                raise outcome

    async def protect(self) -> None:
        # The budget rises first: one more guarded pod than it asks for would allow an eviction.
        await self._budget(max(len(self._pods), self._budgeted or 0))
        uid = self._scaler.uid
        await self.change([self.marker.claim(pod, uid) for pod in self.pods if not pod.is_claimed_by(uid)])
        await self._budget(len(self._pods))

    async def _budget(self, pods: int) -> None:
        api, scaler = self._cluster.api, self._scaler
        standing = self._cluster.mirror(watches.BUDGETS).group(scaler.uid)
        if self.protection is Protection.NONE:
            for uid, budget in list(standing.items()):
                await api.delete(BUDGET, budget.namespace, budget.name, uid=uid)
            self._budgeted = None
        elif [budget.min_available for budget in standing.values()] != [pods] or self._budgeted not in (
            None,
            pods,
        ):
            metadata = {
                "name": f"{scaler.name[:200].rstrip('.-')}-trimtab-{scaler.uid[:8]}",
                "labels": MANAGED_BY | {marks.SCALER: scaler.uid},
                "ownerReferences": scaler.as_owner,
            }
            spec = {"minAvailable": pods, "selector": {"matchLabels": {marks.GUARD: scaler.uid}}}
            await api.apply(BUDGET, scaler.namespace, {"metadata": metadata, "spec": spec})
            self._budgeted = pods

    async def scale(self, replicas: int) -> None:
        api, namespace, workload = self._cluster.api, self._scaler.namespace, self.workload
        self.doubt()

        async def write(version: str) -> None:
            change = {"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}}
            await api.patch(workload.kind, namespace, workload.name, change, "scale")

        try:
            await write(workload.version)
        except Conflict:
            # Its status moves with every pod. Only a change to its spec spoils the plan.
            body = await api.get(workload.kind, namespace, workload.name)
            if body is None or body["metadata"]["generation"] != workload.generation:
                raise
            await write(body["metadata"]["resourceVersion"])
        self.workload = replace(workload, replicas=replicas, other_writer=None)
        if replicas < workload.replicas:
            await self._until_observed()

    async def _until_observed(self) -> None:
        """A pod that is deleted before its controller has seen the lower count is made again."""
        workload = self.workload
        for _ in range(OBSERVED_TRIES):
            await asyncio.sleep(0.05)
            body = await self._cluster.api.get(workload.kind, self._scaler.namespace, workload.name)
            if body is None or body.get("status", {}).get("observedGeneration", 0) > workload.generation:
                return

    async def delete(self, pod: Pod) -> None:
        self.doubt()
        await self._cluster.api.delete(POD, self._scaler.namespace, pod.name, uid=pod.uid)
        del self._pods[pod.name]
