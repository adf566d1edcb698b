"""Turns the forecast and the policy's margins into a number of pods.

Margins of zero are the `erlang` rule. A learned policy moves each of them between -1 and 1.
"""

import math

from trimtab_models.upf.budget import overall_use, window_allowance
from trimtab_models.upf.state import Memory, Reading, clip
from trimtab_models.upf.surprises import burst_scale, burst_to_cover

_RESERVE, _BURST_COVER, _OPEN_RESERVE, _EARLY_CLOSING = range(4)
# A closed pod with no more sessions than this may be gone before it is needed again.
_NEARLY_EMPTY = 2.0
_TOP_UP = 8.0
# The share of what a window may still lose that one decision risks.
_RISKED = 0.15


def erlang_headroom(deviation: float, allowed_loss: float) -> float:
    """The places beyond the mean load that keep overflow to this many sessions. It may be below zero.

    For a large pool, Erlang B is φ(z) / Φ(z) / √load with z deviations of headroom. This inverts φ / Φ.
    """
    hazard = max(allowed_loss / deviation, 1e-6)
    tail = math.sqrt(2 * math.log1p(0.4 / hazard))
    return deviation * (tail - 1.1 * hazard)


def pods_for_demand(memory: Memory, reading: Reading) -> int:
    """The booting and accepting pods wanted, before the guard rails."""
    margins, places = memory.margins, memory.sessions_per_pod
    allowance = window_allowance(memory)
    left = max(0.02 * allowance, allowance - memory.window_lost) / max(1.0, 1.2 * overall_use(memory)) ** 2
    overspent = max(0.0, memory.overspent_windows)
    caution = 0.2 * overspent + 0.04 * overspent**2
    burst = burst_to_cover(memory) * burst_scale(memory) * (1 + margins[_BURST_COVER])

    far = memory.far_sessions + erlang_headroom(memory.far_deviation, _RISKED * left) + burst
    far += (caution + 0.5 + 2 * margins[_RESERVE]) * memory.far_deviation
    far = clip(far, 0.0, 1e6 * places)
    in_all = max(math.ceil(far / places), math.ceil(memory.sessions_now / places))
    accepting, draining = len(reading.accepting), len(reading.draining)
    if reading.booting and far + 0.3 * memory.far_deviation > in_all * places:
        # A pod that is cancelled must boot afresh, so a small dip in the forecast does not cancel it.
        in_all = max(in_all, min(in_all + 1, accepting + reading.booting))
    if in_all > accepting + draining:
        return int(in_all)

    near = memory.near_sessions + erlang_headroom(memory.near_deviation, _RISKED * left)
    near += (caution + 0.5 + 2 * margins[_OPEN_RESERVE]) * memory.near_deviation
    near += burst * (memory.near_s / memory.far_s) ** 2
    to_stay = min(in_all, math.ceil(max(0.0, far - _closing_lead(memory)) / places))

    pods = accepting + draining
    # Under `spread` a top-up costs a drain, so a pod that is only just needed may go.
    to_keep = in_all if memory.packs else min(in_all, math.ceil((far - 0.5 * memory.far_deviation) / places))
    if to_keep > 0 and _needs_top_up(memory, _held(reading, pods - to_keep), to_keep):
        to_stay = max(to_stay, to_keep)
    staying = math.exp(-memory.ending_rate * memory.near_s)
    wanted = pods
    while wanted > to_stay:
        held = _held(reading, pods - wanted)
        near -= staying * held
        if near + _extra_room(memory, held, wanted <= accepting) > (wanted - 1) * places:
            break
        wanted -= 1
    # The planner reopens a pod only once the booting ones are counted.
    return int(wanted + reading.booting if wanted > accepting else wanted)


def _extra_room(memory: Memory, held: float, is_open: bool) -> float:
    """The further room to keep before doing without this pod.

    A few more sessions hardly lengthen a full pod's drain, but start an empty one's afresh. So the loss that
    a window allows is saved for the nearly empty pods.
    """
    fullness = math.log1p(held) - 3
    deviations = 0.3 * fullness + 0.2 if memory.packs else 0.15 * fullness
    return float((deviations - 0.2 * is_open) * memory.near_deviation)


def _needs_top_up(memory: Memory, held: float, pods: int) -> bool:
    """Whether the last pod of the reserve must be open, lest it empty and go. A few sessions keep it."""
    if held > _NEARLY_EMPTY or memory.read_s < memory.topped_up_s:
        memory.top_up = 0.0
        return False
    if not memory.packs:
        memory.top_up += memory.rate * memory.call_interval_s / pods
    if memory.top_up >= _TOP_UP:
        memory.topped_up_s = memory.now_s + memory.call_interval_s
    return True


def _held(reading: Reading, rank: int) -> float:
    """The sessions on a pod, in the order of closing.

    The planner closes the emptiest accepting pod, and reopens the fullest draining one.
    """
    draining = len(reading.draining)
    return float(reading.draining[rank] if rank < draining else reading.accepting[rank - draining])


def _closing_lead(memory: Memory) -> float:
    """A pod that is needed now may still close, if the load is likely to fall this far while it drains."""
    lead = 10 * memory.margins[_EARLY_CLOSING] * (memory.load_swing + 0.5 * memory.chance_deviation)
    # Packing starves the last pod without closing it.
    if not memory.packs:
        to_sustained = memory.far_sessions - memory.rate / memory.ending_rate
        by_trend = memory.smoother_load - memory.smooth_load
        lead += 2 * memory.load_swing + to_sustained + by_trend
    return float(max(0.0, lead))
