"""Forecasts a pool's sessions over the two delays that matter.

A draining pod reopens at once, so the open pods must last until the next decision takes effect: the near
horizon. A new pod must boot first, so the pool as a whole must last that much longer: the far horizon.
"""

import math

from trimtab_models.upf.state import Memory, Reading, clip, gain

_ENDING_S = 1200.0
_DRIFT_S = 60.0
LEAST_ENDING_RATE = 1e-6
_SLOPE_LASTS_S = 100.0
_USUAL_S = 86_400.0


def track_endings(memory: Memory, admitted: float, lost: float, sessions: float, elapsed_s: float) -> None:
    """Measure the holding time, as the time that sessions were held over the number that ended."""
    ended = memory.sessions + admitted - sessions
    exposure_s = 0.5 * (memory.sessions + sessions) * elapsed_s
    kept = 1 - gain(elapsed_s, _ENDING_S)
    # When load first comes, one interval says more than all before it, and cannot be judged by them.
    if memory.watched_s and exposure_s <= 2 * memory.exposure_s:
        expected = memory.ending_rate * exposure_s
        deviation = math.sqrt(expected + 1)
        # A pod that drops out of the readings, or joins them, says nothing about the holding time.
        bound = 0.5 * expected + 4 * deviation
        ended = clip(ended, expected - bound, expected + bound)
        weight = gain(elapsed_s, _DRIFT_S)
        memory.ending_drift += weight * ((ended - expected) / deviation - memory.ending_drift)
        if abs(memory.ending_drift) > 3 * math.sqrt(weight / 2):
            kept *= 1 - 2 * weight / (1 + 2 * weight)
    memory.ended = max(0.0, memory.ended * kept + ended)
    memory.exposure_s = memory.exposure_s * kept + exposure_s
    memory.ending_rate = max(LEAST_ENDING_RATE, memory.ended / (memory.exposure_s + 1e-3))
    memory.turned_away = memory.turned_away * math.exp(-memory.ending_rate * elapsed_s) + lost


def track_load(memory: Memory, elapsed_s: float) -> None:
    """Follow the load at the pace of a drain, which takes several holding times."""
    load = memory.sessions + memory.turned_away
    if not memory.watched_s:
        memory.smooth_load = memory.smoother_load = memory.usual_load = load
    weight = gain(elapsed_s, clip(2 / memory.ending_rate, 60.0, 3600.0))
    memory.smooth_load += weight * (load - memory.smooth_load)
    memory.smoother_load += weight * (memory.smooth_load - memory.smoother_load)
    memory.load_swing += 0.2 * weight * (abs(load - memory.smooth_load) - memory.load_swing)
    memory.usual_load += gain(elapsed_s, min(_USUAL_S, 60 + memory.watched_s)) * (load - memory.usual_load)


def look_ahead(memory: Memory, reading: Reading) -> None:
    memory.near_s = max(0.0, reading.now_s - memory.read_s) + memory.call_interval_s
    memory.far_s = memory.near_s + reading.boot_s
    memory.near_sessions, _, memory.near_deviation = _sessions_after(memory, memory.near_s)
    memory.far_sessions, memory.chance_deviation, memory.far_deviation = _sessions_after(memory, memory.far_s)


def _sessions_after(memory: Memory, horizon_s: float) -> tuple[float, float, float]:
    """The sessions that an unlimited pool would hold; their deviation by chance alone; and in all."""
    if not memory.watched_s:
        return memory.sessions, math.sqrt(memory.sessions + 1), math.sqrt(memory.sessions + 1)
    gone = -math.expm1(-memory.ending_rate * horizon_s)
    rate_effect = gone / memory.ending_rate
    slope_effect = (
        max(0.0, horizon_s - rate_effect) / memory.ending_rate / (1 + horizon_s / 3 / _SLOPE_LASTS_S)
    )
    arriving = max(0.0, memory.rate * rate_effect + memory.slope * slope_effect)
    by_chance = 1 + arriving + memory.sessions * gone * (1 - gone)
    by_estimates = (
        memory.rate_variance * rate_effect**2
        + 2 * memory.covariance * rate_effect * slope_effect
        + memory.slope_variance * slope_effect**2
        + memory.agitation * (memory.rate * slope_effect) ** 2 * horizon_s / 10
        + (memory.sessions * gone) ** 2 / (memory.ended + 1)
    )
    sessions = memory.sessions * (1 - gone) + arriving
    return sessions, math.sqrt(by_chance), math.sqrt(by_chance + max(0.0, by_estimates))
