"""What a reconcile has to say, and how it reaches the status, the Events and the log."""

import logging
import math
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trimtab.kube.api import Api, ApiError
from trimtab.kube.kinds import EVENT
from trimtab.kube.objects import Json, timestamp
from trimtab.kube.resource import Resource

FIGURES_EVERY_S = 60
EVENT_BURST = 50
EVENT_EVERY_S = 30
"""Past a burst, a resource gets one routine Event this often. Warnings and the log are not limited."""

log = logging.getLogger(__name__)


class Problem(NamedTuple):
    reason: str
    message: str
    """What is wrong and what to do. Keep out figures that move: each new message is a write."""


class Finding(NamedTuple):
    holds: bool
    reason: str
    message: str
    wrong: bool


class Notice(NamedTuple):
    reason: str
    message: str
    warning: bool


class Gauge(NamedTuple):
    name: str
    description: str


@dataclass
class Report:
    fields: Json = field(default_factory=dict)
    """Status fields that are written as soon as they change. One left out keeps its value; None clears it."""
    figures: Json = field(default_factory=dict)
    """Status fields that move all the time, and are written with another change or every 60 to 90 s."""
    findings: dict[str, Finding] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    gauges: list[tuple[Gauge, float, Mapping[str, str]]] = field(default_factory=list)

    def check(
        self, condition: str, problem: Problem | None, well: str = "AsExpected", note: str = ""
    ) -> None:
        """A condition that is true when all is well."""
        self.findings[condition] = Finding(not problem, *(problem or (well, note)), wrong=bool(problem))

    def flag(self, condition: str, problem: Problem | None) -> None:
        """A condition that is true when something is wrong."""
        self.findings[condition] = Finding(
            bool(problem), *(problem or ("AsExpected", "")), wrong=bool(problem)
        )

    def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.notices.append(Notice(reason, message, warning))

    def measure(self, gauge: Gauge, value: float | None, **labels: str) -> None:
        if value is not None:
            self.gauges.append((gauge, value, labels))


class Publisher:
    """Writes one resource's reports, and nothing when nothing changed."""

    def __init__(self, api: Api, status: Json) -> None:
        self._api = api
        # A new leader would otherwise write every resource's figures in its first tick.
        self._figures_due_s = time.monotonic() + FIGURES_EVERY_S * random.random()
        self._events_due_s = -math.inf
        self.status = status

    async def publish(self, resource: Resource[Any], report: Report) -> None:
        before = {condition["type"]: condition for condition in self.status.get("conditions", ())}
        after = before | {
            name: _condition(name, finding, before.get(name), resource.generation)
            for name, finding in report.findings.items()
        }
        status = self.status | report.fields
        status |= {"observedGeneration": resource.generation, "conditions": list(after.values())}
        if _present(status) != self.status or time.monotonic() >= self._figures_due_s:
            status |= report.figures
        # Ready repeats another condition's problem, which is one Event.
        new_problems = dict.fromkeys(
            Notice(finding.reason, finding.message, warning=True)
            for name, finding in report.findings.items()
            if finding.wrong and before.get(name, {}).get("reason") != finding.reason
        )
        try:
            await self._write(resource, _present(status))
            report.notices += new_problems
        finally:
            for notice in report.notices:
                _log_notice(resource, notice)
                if notice.warning or self._may_post():
                    await post_event(self._api, resource, notice)

    def _may_post(self) -> bool:
        due_s = max(self._events_due_s, time.monotonic() - EVENT_BURST * EVENT_EVERY_S) + EVENT_EVERY_S
        if due_s > time.monotonic():
            return False
        self._events_due_s = due_s
        return True

    async def _write(self, resource: Resource[Any], status: Json) -> None:
        if status == self.status:
            return
        change: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": resource.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        await self._api.patch(resource.kind, resource.namespace, resource.name, change, "status")
        self.status = status
        # Resources that start together must not all refresh in one tick.
        self._figures_due_s = time.monotonic() + FIGURES_EVERY_S * random.uniform(1, 1.5)


def _present(status: Json) -> Json:
    return {key: value for key, value in status.items() if value is not None}


def _condition(name: str, finding: Finding, before: Json | None, generation: int) -> Json:
    status = str(finding.holds)
    since = before["lastTransitionTime"] if before and before["status"] == status else timestamp(time.time())
    return {
        "type": name,
        "status": status,
        "reason": str(finding.reason),
        "message": finding.message,
        "lastTransitionTime": since,
        "observedGeneration": generation,
    }


def _log_notice(resource: Resource[Any], notice: Notice) -> None:
    about = {"kind": resource.kind.name, "namespace": resource.namespace, "resource": resource.name}
    level = logging.WARNING if notice.warning else logging.INFO
    log.log(level, "%s", notice.message, extra=about | {"reason": notice.reason})


async def post_event(api: Api, resource: Resource[Any], notice: Notice) -> None:
    now = timestamp(time.time())
    event = {
        "metadata": {"name": f"{resource.name[:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": resource.reference | {"namespace": resource.namespace},
        "type": "Warning" if notice.warning else "Normal",
        "reason": notice.reason,
        "message": notice.message[:1024],
        "source": {"component": "trimtab"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.create(EVENT, resource.namespace, event)
    except ApiError as error:
        log.warning("cannot post an Event: %s", error)
