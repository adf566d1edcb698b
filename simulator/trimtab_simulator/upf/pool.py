"""A simulated pool of UPF pods: its settings, its state, and how controllers resize it.

A pool is one NumPy record, and a batch is an array of them. `sessions.advance` moves a pool on by a tick.
Pods are listed oldest first. Controllers know each pod's state at once, and its sessions after a delay.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from trimtab_models.errors import InputError
from trimtab_simulator.compiling import compiled
from trimtab_simulator.sampling import binomial

Pool: TypeAlias = Any  # a record of POOL
Pools: TypeAlias = np.recarray[Any, Any]  # [pools]

BOOTING, ACCEPTING, DRAINING, TERMINATING = range(4)
MAX_PODS = 1000
# Terminating pods do not count towards a pool's bounds, so they need room beyond them.
SLOTS = 2 * MAX_PODS
PHASES = 4
HISTORY_TICKS = 16
# A part of a tick lasts at most this many holding times.
_PART_LIFETIMES = 0.2

POOL = np.dtype(
    [
        ("random", "u8"),
        ("sessions_per_pod", "i8"),
        ("min_pods", "i8"),
        ("max_pods", "i8"),
        ("boot_s", "f8"),
        ("tick_s", "f8"),
        ("delay_ticks", "i8"),
        ("packs", "?"),
        ("phases", "i8"),
        ("phase_share", "f8", PHASES),  # of arrivals
        ("phase_rate", "f8", PHASES),  # 1 / holding time; 0 never ends
        ("phase_leaving", "f8", PHASES),  # the chance that a session ends within a tick
        ("phase_staying", "f8", PHASES),  # the share of a tick's arrivals still there at its end
        ("parts", "i8"),  # of a tick
        ("part_leaving", "f8", PHASES),  # the same two, for one part
        ("part_staying", "f8", PHASES),
        ("ending", "i8", PHASES),  # within a tick: the sessions that end on the accepting pods
        ("admitted", "i8", PHASES),  # and the new ones that have not ended
        ("tick", "i8"),
        ("now_s", "f8"),
        ("attempts", "i8"),
        ("blocked", "i8"),
        ("cut", "i8"),
        ("pod_seconds", "f8"),
        ("pods", "i8"),
        ("in_state", "i8", 4),
        ("next_pod", "i8"),
        ("attempts_history", "i8", HISTORY_TICKS),
        ("blocked_history", "i8", HISTORY_TICKS),
        ("state", "i1", SLOTS),
        ("since_s", "f8", SLOTS),  # when the pod entered its state
        ("deadline_s", "f8", SLOTS),  # when a booting pod is ready, or a terminating one is killed
        ("sessions", "i4", SLOTS),
        ("by_phase", "i4", (SLOTS, PHASES)),
        ("history", "i4", (SLOTS, HISTORY_TICKS)),
        ("open_pod", "i4", SLOTS),  # within a tick: the accepting pods
        ("open_sessions", "i4", SLOTS),  # and their sessions
    ],
    align=True,
)


@dataclass(frozen=True)
class Holding:
    """Holding times, as a mixture of up to four exponential phases."""

    shares: tuple[float, ...]
    means_s: tuple[float, ...]

    @classmethod
    def exponential(cls, mean_s: float) -> "Holding":
        return cls((1.0,), (mean_s,))

    @classmethod
    def heavy_tailed(cls, mean_s: float) -> "Holding":
        """Close to a lognormal with a coefficient of variation of 2.6: 1% last 17 times the mean."""
        return cls((0.7, 0.29, 0.01), (0.35 * mean_s, 2 * mean_s, 17.5 * mean_s))

    def with_endless(self, share: float) -> "Holding":
        """The same, but this share of new sessions never ends."""
        return Holding((*(part * (1 - share) for part in self.shares), share), (*self.means_s, math.inf))

    @property
    def mean_s(self) -> float:
        """The mean of the sessions that end."""
        ending = [pair for pair in zip(self.shares, self.means_s, strict=True) if math.isfinite(pair[1])]
        return sum(share * mean_s for share, mean_s in ending) / sum(share for share, _ in ending)


@dataclass(frozen=True, kw_only=True)
class PoolSettings:
    """The defaults are the reference setting."""

    sessions_per_pod: int = 200
    min_pods: int = 2
    max_pods: int = 200
    boot_s: float = 30.0
    holding: Holding = Holding.exponential(120.0)  # noqa: RUF009 (it is frozen)
    placement: str = "spread"
    tick_s: float = 5.0
    delay_s: float = 15.0

    def __post_init__(self) -> None:
        if self.placement not in ("spread", "pack"):
            raise InputError(f'placement is "{self.placement}"; use spread or pack')
        if not 0 <= self.min_pods <= self.max_pods <= MAX_PODS:
            raise InputError(
                f"the pool has {self.min_pods} to {self.max_pods} pods; the simulator takes 0 to {MAX_PODS}"
            )
        if not 1 <= self.sessions_per_pod <= 10**9:
            raise InputError(f"a pod holds {self.sessions_per_pod} sessions; the simulator takes 1 to 10^9")
        if not all(mean_s > 0 for mean_s in self.holding.means_s):
            raise InputError("the holding time must be above zero")
        if not 0 <= self.delay_s <= (HISTORY_TICKS - 1) * self.tick_s:
            raise InputError(f"the metric delay must be 0 to {(HISTORY_TICKS - 1) * self.tick_s:g} s")


def new_pools(settings: PoolSettings, *, count: int = 1, seed: int = 0) -> Pools:
    """Pools that draw the same random numbers. `start` gives each its pods."""
    pools = np.zeros(count, POOL).view(np.recarray)
    for index in range(count):
        configure(pools[index], settings, seed=seed)
    return pools


def configure(pool: Pool, settings: PoolSettings, *, seed: int) -> None:
    pool["random"] = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    for name in ("sessions_per_pod", "min_pods", "max_pods", "boot_s", "tick_s"):
        pool[name] = getattr(settings, name)
    pool["delay_ticks"] = math.ceil(settings.delay_s / settings.tick_s)
    pool["packs"] = settings.placement == "pack"
    pool["phases"] = len(settings.holding.shares)
    shares, rates = np.zeros((2, PHASES))
    shares[: pool["phases"]] = settings.holding.shares
    rates[: pool["phases"]] = np.divide(1, settings.holding.means_s)
    pool["phase_share"], pool["phase_rate"] = shares, rates
    pool["parts"] = max(1, math.ceil(settings.tick_s * (shares @ rates) / _PART_LIFETIMES))
    for name, length_s in (("phase", settings.tick_s), ("part", settings.tick_s / pool["parts"])):
        lifetimes = length_s * rates
        pool[f"{name}_leaving"] = leaving = -np.expm1(-lifetimes)
        pool[f"{name}_staying"] = shares * np.divide(leaving, lifetimes, np.ones(PHASES), where=rates > 0)


@compiled
def start(pool: Pool, pods: int, sessions: float) -> None:
    """Begin at time zero with ready pods that share these sessions, as far as they fit."""
    pool.tick = pool.attempts = pool.blocked = pool.cut = pool.pods = pool.next_pod = 0
    pool.now_s = pool.pod_seconds = 0.0
    pool.in_state[:] = 0
    pool.attempts_history[:] = 0
    pool.blocked_history[:] = 0
    # In a steady state, a phase's part of the sessions goes with its holding time.
    weights = np.zeros(PHASES)
    for phase in range(pool.phases):
        if pool.phase_rate[phase] > 0:
            weights[phase] = pool.phase_share[phase] / pool.phase_rate[phase]
    pods = min(max(pods, pool.min_pods), pool.max_pods)
    left = int(min(sessions, pods * pool.sessions_per_pod) + 0.5)
    for pod in range(pods):
        _create(pool)
        set_state(pool, pod, ACCEPTING)
        held = min(left, pool.sessions_per_pod) if pool.packs else left // (pods - pod)
        add_sessions(pool, pod, held, weights)
        pool.history[pod, :] = held
        left -= held


@compiled
def add_sessions(pool: Pool, pod: int, count: int, weights: Any) -> None:
    pool.sessions[pod] += count
    add_by_phase(pool, pool.by_phase[pod], count, weights)


@compiled
def add_by_phase(pool: Pool, sessions: Any, count: int, weights: Any) -> None:
    """Add to `sessions` [phases], in phases drawn by these weights."""
    for phase in range(pool.phases - 1, 0, -1):
        drawn = binomial(pool, count, weights[phase] / weights[: phase + 1].sum())
        sessions[phase] += drawn
        count -= drawn
    sessions[0] += count


@compiled
def _seen_slot(pool: Pool) -> int:
    return int((pool.tick - pool.delay_ticks) & (HISTORY_TICKS - 1))


@compiled
def seen_sessions(pool: Pool, pod: int) -> int:
    return int(pool.history[pod, _seen_slot(pool)])


@compiled
def seen_total(pool: Pool, state: int) -> int:
    """The sessions that the metrics show on the pods now in this state."""
    total = 0
    for pod in range(pool.pods):
        if pool.state[pod] == state:
            total += seen_sessions(pool, pod)
    return total


@compiled
def seen_counters(pool: Pool) -> tuple[int, int]:
    """The running totals of attempts and rejects that the metrics show."""
    return pool.attempts_history[_seen_slot(pool)], pool.blocked_history[_seen_slot(pool)]


@compiled
def active(pool: Pool) -> int:
    return int(pool.in_state[BOOTING] + pool.in_state[ACCEPTING])


@compiled
def drain_to(pool: Pool, wanted: int) -> None:
    """Resize as trimtab's planner does, to this many booting and accepting pods.

    Growing reopens the fullest draining pod before it starts a new one. Shrinking cancels booting pods
    before it closes the emptiest.
    """
    wanted = min(max(wanted, pool.min_pods), pool.max_pods)
    for _ in range(wanted - active(pool)):
        if pool.in_state[DRAINING]:
            set_state(pool, _fullest(pool, DRAINING, 1), ACCEPTING)
        else:
            _create(pool)
    for _ in range(active(pool) - wanted):
        if pool.in_state[BOOTING]:
            remove(pool, _newest(pool, BOOTING))
        else:
            set_state(pool, _fullest(pool, ACCEPTING, -1), DRAINING)


@compiled
def terminate_to(pool: Pool, wanted: int, grace_s: float) -> None:
    """Resize as a ReplicaSet does: booting pods go first, then the newest, which never comes back.

    A terminating pod goes once it is seen empty, or at the end of its grace period, which may be infinite.
    """
    wanted = min(max(wanted, pool.min_pods), pool.max_pods)
    for _ in range(wanted - active(pool)):
        _create(pool)
    for _ in range(active(pool) - wanted):
        if pool.in_state[BOOTING]:
            remove(pool, _newest(pool, BOOTING))
        else:
            pod = _newest(pool, ACCEPTING)
            set_state(pool, pod, TERMINATING)
            pool.deadline_s[pod] = pool.now_s + grace_s


@compiled
def set_state(pool: Pool, pod: int, state: int) -> None:
    pool.in_state[pool.state[pod]] -= 1
    pool.in_state[state] += 1
    pool.state[pod] = state
    pool.since_s[pod] = pool.now_s
    pool.deadline_s[pod] = math.inf


@compiled
def remove(pool: Pool, pod: int) -> None:
    pool.cut += pool.sessions[pod]
    pool.in_state[pool.state[pod]] -= 1
    pool.pods -= 1
    for slot in range(pod, pool.pods):
        pool.state[slot] = pool.state[slot + 1]
        pool.since_s[slot] = pool.since_s[slot + 1]
        pool.deadline_s[slot] = pool.deadline_s[slot + 1]
        pool.sessions[slot] = pool.sessions[slot + 1]
        for phase in range(PHASES):
            pool.by_phase[slot, phase] = pool.by_phase[slot + 1, phase]
        for tick in range(HISTORY_TICKS):
            pool.history[slot, tick] = pool.history[slot + 1, tick]


@compiled
def _create(pool: Pool) -> None:
    pod = pool.pods
    if pod == SLOTS:
        return
    pool.pods += 1
    pool.state[pod] = BOOTING if pool.boot_s > 0 else ACCEPTING
    pool.in_state[pool.state[pod]] += 1
    pool.since_s[pod] = pool.now_s
    pool.deadline_s[pod] = pool.now_s + pool.boot_s
    pool.sessions[pod] = 0
    pool.by_phase[pod, :] = 0
    pool.history[pod, :] = 0


@compiled
def _newest(pool: Pool, state: int) -> int:
    pod: int = pool.pods - 1
    while pool.state[pod] != state:
        pod -= 1
    return pod


@compiled
def _fullest(pool: Pool, state: int, sign: int) -> int:
    """The pod in this state seen with the most sessions, or with a sign of -1 the fewest."""
    chosen, best = -1, -math.inf
    for pod in range(pool.pods):
        if pool.state[pod] == state and sign * seen_sessions(pool, pod) >= best:
            chosen, best = pod, sign * seen_sessions(pool, pod)
    return chosen
