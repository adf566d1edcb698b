"""Checks each forecast against what came, to learn how bursty this pool's traffic is.

A burst is a rise that the forecast missed, beyond chance and beyond what a window may lose, as a share of
the load. It counts whether or not the pool had room for it, so a margin that works is not forgotten.
"""

import math

import numpy as np

from trimtab_models.upf.budget import window_allowance
from trimtab_models.upf.state import PENDING_FORECASTS, REMEMBERED_WINDOWS, WINDOW_S, Memory, clip, gain

_DUE_S, _MADE_S, _SESSIONS, _DEVIATION, _SCALE, _LATELY = range(6)
_ERROR_S = 900.0
_RECENT_S = 3600.0
_ORDINARY_DEVIATIONS = 1.85
_LARGEST_BURST = 3.0
_SETTLED_S = 30.0


def burst_scale(memory: Memory) -> float:
    """The load that bursts are a share of. Some do not shrink with the load, so a trough counts for more."""
    load = max(memory.sessions, 0.5 * memory.smooth_load) + 0.5 * memory.sessions_per_pod
    return float(load * math.sqrt(math.sqrt((memory.usual_load + memory.sessions_per_pod) / load)))


def note_forecast(memory: Memory) -> None:
    made = memory.forecasts_made
    if memory.warm_s < _SETTLED_S or made - memory.forecasts_checked == PENDING_FORECASTS:
        return
    last_s = memory.pending[(made - 1) % PENDING_FORECASTS][_MADE_S]
    if made > memory.forecasts_checked and memory.read_s - last_s < memory.far_s / (PENDING_FORECASTS - 2):
        return
    entry = memory.pending[made % PENDING_FORECASTS]
    entry[_DUE_S], entry[_MADE_S] = memory.read_s + memory.far_s, memory.read_s
    entry[_SESSIONS] = memory.far_sessions + memory.turned_away * math.exp(-memory.ending_rate * memory.far_s)
    entry[_DEVIATION], entry[_SCALE] = memory.far_deviation, burst_scale(memory)
    entry[_LATELY] = memory.smooth_load
    memory.forecasts_made += 1


def check_forecasts(memory: Memory, previous_load: float, elapsed_s: float) -> None:
    load = memory.sessions + memory.turned_away
    memory.recent_burst *= 1 - gain(elapsed_s, _RECENT_S)
    while memory.forecasts_checked < memory.forecasts_made:
        entry = memory.pending[memory.forecasts_checked % PENDING_FORECASTS]
        if entry[_DUE_S] > memory.read_s:
            break
        memory.forecasts_checked += 1
        came = load + (previous_load - load) * min(1.0, (memory.read_s - entry[_DUE_S]) / elapsed_s)
        memory.last_error = (came - entry[_SESSIONS]) / entry[_DEVIATION]
        # The return from a dip is no burst: the pods that carried that load are still draining.
        rise = came - max(entry[_SESSIONS], entry[_LATELY])
        burst = (rise - _ORDINARY_DEVIATIONS * entry[_DEVIATION] - window_allowance(memory)) / entry[_SCALE]
        # The return from an outage is met by holding the pool, and not by a standing margin.
        if not memory.outage_left_s:
            memory.window_burst = clip(burst, memory.window_burst, _LARGEST_BURST)
    memory.recent_burst = max(memory.recent_burst, memory.window_burst)
    squared = min(memory.last_error**2, 25.0)
    memory.error_variance += gain(elapsed_s, _ERROR_S) * (squared - memory.error_variance)
    if memory.watched_s >= (memory.windows + 1) * WINDOW_S:
        _close_window(memory)


def _close_window(memory: Memory) -> None:
    memory.bursts[memory.windows % REMEMBERED_WINDOWS] = memory.window_burst
    memory.windows += 1
    memory.window_burst = 0.0
    left = memory.bursts.copy()
    for rank in range(len(memory.largest_bursts)):
        largest = np.argmax(left)
        memory.largest_bursts[rank] = float(left[largest])
        left[largest] = 0.0


def burst_to_cover(memory: Memory) -> float:
    """The burst that the pool keeps room for. The few larger ones are left to the budget of bad windows."""
    bad_share = 0.005 * math.exp(-0.3 * memory.overspent_windows)
    rank = bad_share * (min(memory.windows, REMEMBERED_WINDOWS) + 500) - 1
    if rank < 0:
        return float(memory.largest_bursts[0] * (1 - 0.5 * rank))
    above = min(int(rank), len(memory.largest_bursts) - 2)
    larger, smaller = memory.largest_bursts[above], memory.largest_bursts[above + 1]
    return float(larger + min(1.0, rank - above) * (smaller - larger))
