"""Judges each pod from its state and its readings: is it capacity, is it broken, is it empty?"""

import math
from collections import deque
from dataclasses import dataclass
from statistics import median

from trimtab.upf.metrics.ledger import Account
from trimtab.upf.metrics.meter import Load
from trimtab.upf.planner import Member
from trimtab.upf.pods import Pod
from trimtab.upf.pool import Pool
from trimtab.upf.spec import DrainSpec

USUAL_BOOT_S = 30
LONGEST_BOOT_S = 600
LEAST_PATIENCE_S = 60
RESTART_S = 120
LEAK_MEMORY = 10
"""A closed pod that gained a session is distrusted for this many settling times."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Standing:
    pod: Pod
    member: Member
    trouble: str | None
    """Why it is broken."""
    leaking: bool
    stalled: bool
    """Its drain is stuck, or was when it was last tried."""

    @property
    def accepting(self) -> bool:
        return self.member.fit and (not self.pod.closed or self.leaking)


@dataclass(slots=True)
class _Memory:
    served: bool = False
    waited_until_s: float = 0
    """When it was last seen ready but not associated, before it first served."""
    closed_s: float | None = None
    fewest: float = math.inf
    fell_s: float = 0


class Census:
    def __init__(self) -> None:
        self._memories: dict[str, _Memory] = {}
        self._boots_s: deque[float] = deque(maxlen=9)

    @property
    def boot_s(self) -> float:
        return median(self._boots_s) if self._boots_s else USUAL_BOOT_S

    def take(self, pool: Pool, load: Load, drain: DrainSpec, now_s: float) -> list[Standing]:
        self._memories = {pod.uid: self._memories.get(pod.uid) or _Memory() for pod in pool.pods}
        return [
            self._judge(pool, pod, load.accounts.get(pod.uid) or Account(), drain, now_s) for pod in pool.pods
        ]

    def _judge(self, pool: Pool, pod: Pod, account: Account, drain: DrainSpec, now_s: float) -> Standing:
        memory = self._memories[pod.uid]
        able = pod.ready and account.last is not None and account.last.associated
        self._time_boot(pod, account, memory, able)
        trouble = None if able else self._trouble(pod, account, memory, now_s)

        confirmed = drain.method == "label" or pod.told_s is not None or pod.ip is None
        # A session may still be on its way to a pod that has just closed, so an early zero proves nothing.
        settled_s = math.inf
        if pod.closed_s is not None and confirmed:
            settled_s = max(pod.closed_s, pod.told_s or 0) + drain.settle_s
        leaking = max(settled_s, now_s - max(30, LEAK_MEMORY * drain.settle_s)) <= account.gained_after_s
        drained = account.compared_with_s >= settled_s and not (
            account.sessions or account.unknown or leaking
        )
        # The gateway restores the sessions of a UPF that comes back.
        restorable = (
            drain.method == "gateway" and account.sessions and now_s - pod.ready_changed_s < RESTART_S
        )
        unused = (not pod.running and not restorable) or (pod.never_ready and not account.sessions)
        empty = drained or (unused and (drain.method == "label" or pod.ip is None or settled_s < math.inf))

        if pod.closed_s != memory.closed_s or account.sessions < memory.fewest:
            memory.closed_s, memory.fewest, memory.fell_s = pod.closed_s, account.sessions, now_s
        draining = now_s > settled_s and not leaking and not empty
        stuck = draining and account.sessions > 0 and now_s - memory.fell_s >= drain.stuck_after
        member = Member(
            name=pod.name,
            sessions=account.sessions,
            # While trimtab only observes, nobody is told of a pod, and the SMF uses it all the same.
            fit=able and (confirmed or pod.closed or pod.scaler is None),
            broken=trouble is not None,
            closed=pod.closed,
            empty=empty,
            marked=pool.must_move(pod),
            outdated=pod.uid in pool.workload.outdated,
            owner=pod.owner,
            place=pool.workload.place_of(pod),
            stuck=stuck and drain.timeout is None,
            stuck_s=pod.stuck_s or 0,
            overdue=draining and _may_cut(pod, drain, now_s),
        )
        stalled = stuck or (account.sessions > 0 and now_s - member.stuck_s < drain.stuck_after)
        return Standing(pod=pod, member=member, trouble=trouble, leaking=leaking, stalled=stalled)

    def _time_boot(self, pod: Pod, account: Account, memory: _Memory, able: bool) -> None:
        if memory.served:
            return
        if able:
            memory.served = True
            boot_s = max(pod.ready_changed_s, memory.waited_until_s) - pod.created_s
            # Any longer, and it is more likely a probe that flapped or a wait for a node.
            if boot_s <= LONGEST_BOOT_S:
                self._boots_s.append(max(1.0, boot_s))
        elif account.last and pod.ready:
            memory.waited_until_s = account.last.at_s

    def _trouble(self, pod: Pod, account: Account, memory: _Memory, now_s: float) -> str | None:
        if pod.trouble:
            return pod.trouble
        late = memory.served or now_s - pod.created_s > max(LEAST_PATIENCE_S, 3 * self.boot_s)
        # A ready pod that cannot be read is a fault of the metrics, and no reason to start another.
        if not late or (pod.ready and account.last is None):
            return None
        return "NotAssociated" if pod.ready else "NotReady"


def _may_cut(pod: Pod, drain: DrainSpec, now_s: float) -> bool:
    if drain.timeout is None or pod.closed_s is None or now_s - pod.closed_s < drain.timeout:
        return False
    return drain.maintenance_window is None or drain.maintenance_window.contains(now_s)
