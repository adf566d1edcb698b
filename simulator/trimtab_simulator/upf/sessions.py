"""Moves a pool on by one tick: sessions arrive and end, and pods turn ready or go.

A tick is settled with a few draws per pod, whatever the number of sessions. When the pool may fill, its
arrivals are admitted in parts that are short beside the holding time. That blocks as Erlang B does if each
part has many arrivals. With few, the tick is played one event at a time.
"""

import math

from trimtab_models.upf.placement import pack
from trimtab_simulator.compiling import compiled
from trimtab_simulator.sampling import binomial, poisson, uniform
from trimtab_simulator.upf.pool import (
    ACCEPTING,
    BOOTING,
    HISTORY_TICKS,
    Pool,
    add_by_phase,
    add_sessions,
    remove,
    seen_sessions,
    set_state,
)

# With more room than this many standard deviations of a tick's traffic, nothing is blocked.
_SAFE_DEVIATIONS = 4.0
_FEW_ARRIVALS = 8


@compiled
def advance(pool: Pool, arrivals: int) -> int:
    """Play one tick with this many arrivals. Returns the sessions lost in it, blocked or cut."""
    lost_before = pool.blocked + pool.cut
    accepting, room, ending = 0, 0, 0.0
    for pod in range(pool.pods):
        if pool.state[pod] == ACCEPTING:
            pool.open_pod[accepting] = pod
            accepting += 1
            room += pool.sessions_per_pod - pool.sessions[pod]
            for phase in range(pool.phases):
                ending += pool.by_phase[pod, phase] * pool.phase_leaving[phase]
        else:
            _end_sessions(pool, pod)

    staying = min(1.0, pool.phase_staying[: pool.phases].sum())
    rise = max(0.0, arrivals * staying - ending) + _SAFE_DEVIATIONS * math.sqrt(arrivals * staying + ending)
    may_fill = room < min(arrivals, rise)
    if not accepting:
        pool.blocked += arrivals
    elif may_fill and arrivals <= _FEW_ARRIVALS * pool.parts:
        pool.blocked += _play_events(pool, accepting, room, arrivals)
    else:
        pool.blocked += _settle(pool, accepting, room, arrivals, staying, may_fill)

    pool.attempts += arrivals
    pool.pod_seconds += pool.pods * pool.tick_s
    pool.tick += 1
    pool.now_s = pool.tick * pool.tick_s
    _publish_metrics(pool)
    if accepting < pool.pods:
        _move_pods_on(pool)
    return int(pool.blocked + pool.cut - lost_before)


@compiled
def _end_sessions(pool: Pool, pod: int) -> None:
    for phase in range(pool.phases):
        ended = binomial(pool, pool.by_phase[pod, phase], pool.phase_leaving[phase])
        pool.by_phase[pod, phase] -= ended
        pool.sessions[pod] -= ended
        pool.ending[phase] += ended


@compiled
def _settle(pool: Pool, accepting: int, room: int, arrivals: int, staying: float, may_fill: bool) -> int:
    held = pool.open_sessions[:accepting]
    pool.ending[:] = 0
    for rank in range(accepting):
        pod = pool.open_pod[rank]
        _end_sessions(pool, pod)
        held[rank] = pool.sessions[pod]
    if may_fill:
        lasting, blocked = _admit(pool, room, arrivals)
    else:
        lasting = binomial(pool, arrivals, staying)
        blocked = max(0, lasting - room - pool.ending.sum())
        lasting -= blocked
    if pool.packs:
        _fill_packed(pool, accepting, lasting)
    else:
        _fill_in_turn(pool, accepting, lasting)
    for rank in range(accepting):
        pod = pool.open_pod[rank]
        add_sessions(pool, pod, held[rank] - pool.sessions[pod], pool.phase_staying)
    return blocked


@compiled
def _admit(pool: Pool, room: int, arrivals: int) -> tuple[int, int]:
    """The arrivals that outlast the tick, and those that are blocked. The pods count as one."""
    pool.admitted[:] = 0
    blocked, staying = 0, min(1.0, pool.part_staying.sum())
    for parts_left in range(pool.parts, 0, -1):
        coming, ended = binomial(pool, arrivals, 1 / parts_left), 0
        arrivals -= coming
        for phase in range(pool.phases):
            leaving = pool.part_leaving[phase]
            if leaving:
                now = leaving / (1 - (1 - leaving) ** parts_left) if parts_left > 1 else 1.0
                old = binomial(pool, pool.ending[phase], now)
                new = binomial(pool, pool.admitted[phase], leaving)
                pool.ending[phase] -= old
                pool.admitted[phase] -= new
                ended += old + new
        lasting = binomial(pool, coming, staying)
        rise = _highest_rise(pool, coming, coming - lasting + ended) if room < coming else 0
        refused = min(lasting, max(0, rise - room))
        room += ended - lasting + refused
        add_by_phase(pool, pool.admitted, lasting - refused, pool.part_staying)
        # Sessions that would have ended within the part are refused as often as the others.
        blocked += min(coming, int(refused / staying + uniform(pool))) if refused else 0
    return int(pool.admitted.sum()), blocked


@compiled
def _highest_rise(pool: Pool, arrivals: int, endings: int) -> int:
    """The most that arrivals lead endings by, when they come in a random order.

    By the reflection principle, the lead reaches k in C(n, arrivals - k) of the C(n, arrivals) orders.
    """
    lead, chance, drawn = max(0, arrivals - endings), 1.0, uniform(pool)
    while True:
        chance *= (arrivals - lead) / (endings + lead + 1)
        if chance <= drawn:
            return lead
        lead += 1


@compiled
def _fill_packed(pool: Pool, accepting: int, left: int) -> None:
    held = pool.open_sessions[:accepting]
    while left:
        rank = pack(held, pool.sessions_per_pod)
        taken = min(left, pool.sessions_per_pod - held[rank])
        held[rank] += taken
        left -= taken


@compiled
def _fill_in_turn(pool: Pool, accepting: int, left: int) -> None:
    held = pool.open_sessions[:accepting]
    with_room = accepting
    while left and with_room:
        share = max(1, left // with_room)
        with_room = 0
        rank = pool.next_pod % accepting
        for _ in range(accepting):
            taken = min(share, pool.sessions_per_pod - held[rank])
            held[rank] += taken
            left -= taken
            with_room += held[rank] < pool.sessions_per_pod
            rank = rank + 1 if rank + 1 < accepting else 0
            if not left:
                break
        pool.next_pod = rank


@compiled
def _play_events(pool: Pool, accepting: int, room: int, arrivals: int) -> int:
    """Uniformisation: each place on each pod is offered an ending at the fastest phase's rate."""
    held = pool.open_sessions[:accepting]
    for rank in range(accepting):
        held[rank] = pool.sessions[pool.open_pod[rank]]
    pod_rate = pool.sessions_per_pod * pool.phase_rate[: pool.phases].max()
    offers = poisson(pool, accepting * pod_rate * pool.tick_s)
    blocked, turn = 0, pool.next_pod % accepting
    for events in range(arrivals + offers, 0, -1):
        if uniform(pool) * events >= arrivals:
            place = uniform(pool) * accepting
            rank = int(place)
            pod, rate = pool.open_pod[rank], (place - rank) * pod_rate
            for phase in range(pool.phases):
                rate -= pool.by_phase[pod, phase] * pool.phase_rate[phase]
                if rate < 0:
                    pool.by_phase[pod, phase] -= 1
                    held[rank] -= 1
                    room += 1
                    break
            continue
        arrivals -= 1
        if not room:
            blocked += 1
            continue
        if pool.packs:
            turn = pack(held, pool.sessions_per_pod)
        while held[turn] == pool.sessions_per_pod:
            turn = turn + 1 if turn + 1 < accepting else 0
        pool.by_phase[pool.open_pod[turn], _draw_phase(pool)] += 1
        held[turn] += 1
        room -= 1
        turn = turn + 1 if turn + 1 < accepting else 0
    pool.next_pod = turn
    for rank in range(accepting):
        pool.sessions[pool.open_pod[rank]] = held[rank]
    return blocked


@compiled
def _draw_phase(pool: Pool) -> int:
    if pool.phases > 1:
        left = uniform(pool)
        for phase in range(1, pool.phases):
            left -= pool.phase_share[phase]
            if left < 0:
                return phase
    return 0


@compiled
def _publish_metrics(pool: Pool) -> None:
    slot = pool.tick & (HISTORY_TICKS - 1)
    pool.attempts_history[slot] = pool.attempts
    pool.blocked_history[slot] = pool.blocked
    for pod in range(pool.pods):
        pool.history[pod, slot] = pool.sessions[pod]


@compiled
def _move_pods_on(pool: Pool) -> None:
    sampled_s = (pool.tick - pool.delay_ticks) * pool.tick_s
    for pod in range(pool.pods - 1, -1, -1):
        due = pool.now_s >= pool.deadline_s[pod]
        if pool.state[pod] == BOOTING:
            if due:
                set_state(pool, pod, ACCEPTING)
        elif pool.state[pod] != ACCEPTING:
            # A zero that was read before the pod closed proves nothing.
            seen_empty = pool.since_s[pod] <= sampled_s and seen_sessions(pool, pod) == 0
            if due or seen_empty:
                remove(pool, pod)
