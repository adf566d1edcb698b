"""What a step of training costs: wasted pods, and lost sessions at a price. Fewer of either is always better.

Both costs fall due long after the decision behind them. A pod that takes one more session drains for longer,
and a window is judged at its end. The simulator knows the traffic to come, so it charges each when it is
incurred. This is potential-based shaping (Ng et al. 1999): the sum over an episode is the same.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from trimtab_models.upf.budget import overall_use, window_allowance
from trimtab_models.upf.sizing import erlang_headroom
from trimtab_models.upf.state import WINDOW_S, Memory, clip, gain
from trimtab_models.upf.surprises import burst_scale, burst_to_cover
from trimtab_simulator.compiling import compiled
from trimtab_simulator.upf.control import insert_sorted
from trimtab_simulator.upf.episodes import STEP_S
from trimtab_simulator.upf.pool import DRAINING, Pool
from trimtab_simulator.upf.sessions import advance

Ledger: TypeAlias = Any  # a record of LEDGER

_WINDOW_STEPS = round(WINDOW_S / STEP_S)
_DRAIN_STAGES = 10
_STAGE_LIFETIMES = 0.8
# With the budget on plan, 1% of bad windows costs as much as this many percent more waste.
_BAD_WINDOW_PRICE = 13.0
_LOSS_PRICE = 0.03
_REWARD_SCALE = 0.05
_LOOK_AHEAD_STEPS = (2, 4, 8, 12, 20)
HINDSIGHT_FEATURES = len(_LOOK_AHEAD_STEPS) + 8

LEDGER = np.dtype(
    [
        ("step", "i8"),
        ("steps", "i8"),
        ("holding_s", "f8"),
        ("mean_rate", "f8"),
        ("usual_waste", "f8"),  # in pods
        ("usual_reserve", "f8"),  # in sessions
        ("committed", "f8"),  # in pods × steps
        ("window_lost", "f8", _WINDOW_STEPS),  # of each window that is open: one opens with each step
        ("window_allowed", "f8", _WINDOW_STEPS),
    ],
    align=True,
)


@compiled
def mean_between(totals: NDArray[np.float64], start: float, end: float) -> float:
    """The mean between two steps of a series given by its running totals. It stays level after its end."""
    return (_total(totals, end) - _total(totals, start)) / (end - start)


@compiled
def _total(totals: NDArray[np.float64], step: float) -> float:
    whole = min(int(step), len(totals) - 2)
    return float(totals[whole] + (step - whole) * (totals[whole + 1] - totals[whole]))


@compiled
def needed_pods(pool: Pool, memory: Memory, load: float) -> float:
    """Near the Erlang B floor, but smooth: half a pod stands for the rounding up."""
    places = load + erlang_headroom(math.sqrt(load + 1), memory.max_blocking_rate * (load + 1))
    return clip(places / pool.sessions_per_pod + 0.5, float(pool.min_pods), float(pool.max_pods))


@compiled
def committed_waste(ledger: Ledger, pool: Pool, load_totals: NDArray[np.float64]) -> float:
    """The pod-steps that pods would spend unneeded but not yet empty, if they all closed now."""
    held = np.empty(pool.pods)
    for pod in range(pool.pods):
        insert_sorted(held, pod, pool.sessions[pod])
    stage_steps = _STAGE_LIFETIMES * ledger.holding_s / STEP_S
    committed, staying = 0.0, math.exp(-_STAGE_LIFETIMES / 2)
    for stage in range(_DRAIN_STAGES):
        start = ledger.step + stage * stage_steps
        load = mean_between(load_totals, start, start + stage_steps) + ledger.usual_reserve
        spare = pool.pods - max(load / pool.sessions_per_pod + 0.5, pool.min_pods)
        for rank in range(math.ceil(spare)):
            left = 1.78 * held[rank] * staying
            committed += min(1.0, spare - rank) * left / (1 + left)
        staying *= math.exp(-_STAGE_LIFETIMES)
    return float(committed * stage_steps)


@compiled
def drain_left(pool: Pool) -> tuple[float, float]:
    """The holding times that the draining pods are expected to last in all, and how much less in a tick."""
    left = fall = 0.0
    for pod in range(pool.pods):
        held = pool.sessions[pod]
        if pool.state[pod] == DRAINING and held:
            left += (
                math.log(held + 0.5) + np.euler_gamma + 1 / (24 * (held + 0.5) ** 2)
            )  # 1 + 1/2 + ... + 1/held
            for phase in range(pool.phases):
                fall += pool.by_phase[pod, phase] * pool.phase_rate[phase] * pool.tick_s / held
    return left, fall


@compiled
def advance_noting_luck(ledger: Ledger, pool: Pool, arrivals: int) -> int:
    """When a drain's last sessions end is chance, with a mean of zero. Left in, it would drown the rest."""
    left, fall = drain_left(pool)
    lost = advance(pool, arrivals)
    lifetime = ledger.holding_s / STEP_S
    if left and lifetime > _WINDOW_STEPS / 4:
        ledger.committed += min(lifetime, ledger.committed / left) * (drain_left(pool)[0] - left + fall)
    return lost


@compiled
def _bad_window_price(memory: Memory) -> float:
    """It rises as the budget of bad windows is spent, which the policy can see."""
    overspent = min(memory.overspent_windows, 2.5)
    return _BAD_WINDOW_PRICE * math.exp(0.5 * overspent + 0.25 * max(0.0, overspent) ** 2)


@compiled
def _badness(lost: float, allowed: float) -> float:
    """A window's verdict, softened so that a near miss teaches too."""
    share = clip((lost / allowed - 0.75) / 0.4, 0.0, 1.0)
    return share * share * (3 - 2 * share)


@compiled
def settle(
    ledger: Ledger,
    pool: Pool,
    memory: Memory,
    rate_totals: NDArray[np.float64],  # [steps + 1]: running totals of the arrival rate
    load_totals: NDArray[np.float64],  # and of the offered load
    pods: float,
    lost: int,
) -> float:
    """Close a step that paid for these pods and lost these sessions. Returns its reward."""
    step, target = ledger.step, memory.max_blocking_rate
    ledger.step += 1
    wasted = pods - needed_pods(pool, memory, mean_between(load_totals, step, step + 1))
    reserve = burst_to_cover(memory) * burst_scale(memory) + memory.far_deviation
    ledger.usual_reserve += gain(STEP_S, 2 * ledger.holding_s + 1800) * (reserve - ledger.usual_reserve)
    committed = committed_waste(ledger, pool, load_totals)
    # Waste is relative to the episode's own, so that calm and wild traffic weigh the same.
    ledger.usual_waste += (wasted - ledger.usual_waste) / (step + 1000)
    cost = (wasted + committed - ledger.committed) / (max(0.0, ledger.usual_waste) + 0.2)
    ledger.committed = committed

    opened = step % _WINDOW_STEPS
    ledger.window_lost[opened] = 0.0
    ledger.window_allowed[opened] = (
        target * WINDOW_S * mean_between(rate_totals, step, step + _WINDOW_STEPS) + 0.01
    )
    if lost:
        worse = 0.0
        for window in range(min(ledger.step, _WINDOW_STEPS)):
            before, allowed = ledger.window_lost[window], ledger.window_allowed[window]
            worse += _badness(before + lost, allowed) - _badness(before, allowed)
            ledger.window_lost[window] += lost
        loss_price = _LOSS_PRICE * math.exp(4 * clip(overall_use(memory) - 0.4, 0.0, 0.7))
        loss = lost / (target * ledger.mean_rate * STEP_S + 1)
        cost += _bad_window_price(memory) * worse + loss_price * 20 * math.log1p(loss / 20)
    # Costs swing widely with a spent budget, or very short or long sessions. Those must not drown the rest.
    swing = 0.5 + 0.5 * _bad_window_price(memory) / _BAD_WINDOW_PRICE
    swing *= math.hypot(1, ledger.holding_s / 1000 + 50 / ledger.holding_s)
    return float(-_REWARD_SCALE * cost / swing)


@compiled
def foresee(ledger: Ledger, pool: Pool, memory: Memory, load_totals: NDArray[np.float64], seen: Any) -> None:
    """Tell the critic what is coming, so that luck is not taken for the effect of an action."""
    step = ledger.step
    read = max(0.0, step - pool.delay_ticks * pool.tick_s / STEP_S - 0.5)
    was = mean_between(load_totals, read, read + 1)
    room = pool.pods * pool.sessions_per_pod - memory.sessions
    for index, ahead in enumerate(_LOOK_AHEAD_STEPS):
        rise = mean_between(load_totals, step + ahead - 0.5, step + ahead + 0.5) - was
        seen[index] = 0.5 * math.asinh((rise - (room if ahead <= 4 else 0.0)) / memory.far_deviation)
    unforeseen_steps, bend = memory.far_s / STEP_S, 0.0
    for ahead in range(12):
        start = max(0.0, read + ahead - unforeseen_steps)
        before = mean_between(load_totals, start, start + 1)
        then = mean_between(load_totals, read + ahead, read + ahead + 1)
        after = mean_between(
            load_totals, read + ahead + unforeseen_steps, read + ahead + unforeseen_steps + 1
        )
        bend = max(bend, after - then - max(0.0, then - before))
    allowance = window_allowance(memory)
    seen[-8] = 0.5 * math.asinh(bend / memory.far_deviation)
    seen[-7] = 0.5 * math.asinh(max(0.0, bend - max(0.0, room)) / allowance)
    seen[-6] = clip((bend - ledger.usual_reserve) / (allowance + memory.far_deviation), 0.0, 3.0)
    lifetime = ledger.holding_s / STEP_S
    seen[-5] = math.asinh(
        (mean_between(load_totals, step, step + 2 * lifetime) - was) / pool.sessions_per_pod
    )
    later = mean_between(load_totals, step + 2 * lifetime, step + 6 * lifetime)
    seen[-4] = math.asinh((later - was) / pool.sessions_per_pod)
    seen[-3] = math.log(max(0.0, ledger.usual_waste) + 0.2)
    seen[-2] = 0.3 * math.log1p(ledger.committed) - 1
    seen[-1] = min(3.0, (ledger.window_lost / (ledger.window_allowed + 1e-9)).max())
