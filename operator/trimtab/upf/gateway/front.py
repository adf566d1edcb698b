"""One pool's gateway, as its reconciler meets it each tick."""

import time
from collections.abc import Sequence
from dataclasses import replace

from trimtab.gateway.settings import LABEL
from trimtab.gateway.view import View
from trimtab.kube.controller import Cluster
from trimtab.kube.objects import Json, conditions_of
from trimtab.kube.report import Finding, Problem, Report
from trimtab.kube.resource import Resource
from trimtab.outbound import Unanswered
from trimtab.upf.blockers import balancer_of
from trimtab.upf.census import Standing
from trimtab.upf.gateway.client import Absent, Client
from trimtab.upf.gateway.installer import Installer
from trimtab.upf.gateway.objects import name_of
from trimtab.upf.metrics.reading import Fault, Unknown
from trimtab.upf.metrics.signalling import Sighting
from trimtab.upf.sizing import Size
from trimtab.upf.spec import UPFScalerSpec
from trimtab.upf.workload import Workload

CONDITION = "GatewayReady"
_TROUBLE = {
    "DuplicateN3": "has the N3 address of another pod, so the pool does not grow; give each pod its own",
    "NoFTUP": "does not choose its own tunnels (the feature FTUP), so it cannot serve behind the gateway",
    "WideSEID": "uses SEIDs of more than 48 bits, so it cannot serve behind the gateway",
}
_UNRELEASED = Problem(
    "SMFKeepsThem",
    "The SMF keeps sessions whose pod is dead; for Open5GS, let the gateway reach TCP port 7777 of the SMF "
    "and of an AMF in this namespace",
)


class Front:
    def __init__(self, cluster: Cluster, scaler: Resource[UPFScalerSpec], status: Json) -> None:
        self.name = name_of(scaler.name)
        self.client = Client(cluster, scaler.namespace, self.name)
        self.sighting: Sighting | Unknown | None = None
        """None when the pool has no gateway, or the SMF has yet to use it and the pods can be read."""
        self.problem: Problem | None = None
        self._cluster = cluster
        self._installer = Installer(cluster.api, scaler.namespace, self.name)
        standing = conditions_of({"status": status}).get(CONDITION)
        self._reported = standing is not None
        self._in_use = standing is not None and standing["status"] == "True"
        self._unfit = False

    def bypass(self, scaler: Resource[UPFScalerSpec], workload: Workload) -> Problem | None:
        """Until the cut-over, the SMF may be using a Service that a second pod would join."""
        if scaler.spec.drain.method != "gateway" or self._in_use:
            return None
        service = balancer_of(self._cluster, scaler.namespace, workload)
        if service is None:
            return None
        return Problem(
            "LoadBalancedPFCP",
            f'Service "{service}" balances PFCP over the pods of {workload}, so the pool stays as it is '
            f'until the SMF uses Service "{self.name}"',
        )

    async def attend(
        self, scaler: Resource[UPFScalerSpec], workload: Workload, blocker: Problem | None, report: Report
    ) -> None:
        spec = scaler.spec
        if spec.drain.method != "gateway":
            self.sighting, self.problem, self._unfit = None, None, False
            if self._reported:
                removal = f"The gateway relays until you delete the objects labelled {LABEL}={self.name}"
                report.check(CONDITION, None, "NotUsed", removal)
                report.flag("SessionsUnreleased", None)
            return
        unblocked = blocker is None or blocker.reason == "LoadBalancedPFCP"
        installing = spec.mode == "Active" and not scaler.paused and unblocked
        problem = await self._installer.install(spec, workload.selector) if installing else None
        awaited = False
        try:
            view = await self.client.read()
        except Unanswered as error:
            self._installer.doubt()
            awaited = spec.mode == "Observe" and isinstance(error, Absent)
            self.sighting = Unknown(Fault.UNREACHABLE, f"the gateway cannot be read: {error}")
            advice = "see its pods" if installing else "it is made in mode: Active, once TargetValid holds"
            problem = problem or Problem("GatewayDown", f'Gateway "{self.name}" cannot be read; {advice}')
        else:
            self._in_use, self.sighting = view.smf is not None, Sighting(view, time.time())
            self._unfit = any(pod.trouble for pod in view.pods.values())
            report.flag("SessionsUnreleased", _UNRELEASED if view.unreleased else None)
            problem = problem or self._fault_in(view, scaler.namespace)
        if not self._in_use and spec.metrics.profile != "gateway":
            self.sighting = None
        self.problem, self._reported = problem if spec.mode == "Active" else None, True
        report.check(CONDITION, problem, "Relaying", f'The SMF uses Service "{self.name}"')
        if awaited:
            report.findings[CONDITION] = Finding(
                False, "Observing", "The gateway is made in mode: Active", wrong=False
            )

    def limit(self, size: Size, standings: Sequence[Standing]) -> Size:
        """More pods from the same template would be no use either."""
        if not self._unfit:
            return size
        return replace(size, wanted=min(size.wanted, max(1, sum(not each.pod.closed for each in standings))))

    def _fault_in(self, view: View, namespace: str) -> Problem | None:
        for pod in view.pods.values():
            if pod.trouble:
                return Problem(pod.trouble, f'Pod "{pod.name}" {_TROUBLE.get(pod.trouble, "cannot serve")}')
        if view.smf is None:
            return Problem(
                "NoSMF",
                f"No SMF is associated; give it {self.name}.{namespace}.svc as its UPF, and set gateway.smf "
                "unless it is a pod of this namespace",
            )
        if not view.smf_heard:
            return Problem("SMFSilent", f"The SMF at {view.smf} is not heard")
        return None
