import math

import numpy as np
import pytest
from scipy.stats import poisson

from trimtab_models.errors import InputError
from trimtab_simulator.upf.pool import (
    ACCEPTING,
    BOOTING,
    DRAINING,
    Holding,
    PoolSettings,
    drain_to,
    new_pools,
    seen_counters,
    start,
    terminate_to,
)
from trimtab_simulator.upf.sessions import advance


def started(pods, sessions, **settings):
    pool = new_pools(PoolSettings(min_pods=0, **settings))[0]
    start(pool, pods, float(sessions))
    return pool


def play(pool, ticks, rate=0.0):
    for arrivals in np.random.default_rng(1).poisson(rate * pool.tick_s, ticks).tolist():
        advance(pool, arrivals)


@pytest.mark.parametrize(
    ("pods", "places", "load", "holding", "settings"),
    [
        (20, 200, 4000, Holding.exponential(120), {}),
        (20, 200, 4000, Holding.exponential(120), {"placement": "pack", "tick_s": 15}),
        (5, 200, 1500, Holding.exponential(120), {}),
        (2, 8, 12, Holding.exponential(60), {}),
        (4, 50, 200, Holding.heavy_tailed(60), {}),
        (5, 8, 35, Holding.exponential(1), {"tick_s": 1}),
        (5, 8, 35, Holding.heavy_tailed(5), {"placement": "pack"}),
        (27, 8, 215, Holding.exponential(1), {"tick_s": 1}),
        (20, 200, 4000, Holding.exponential(2), {}),
        (4, 50, 190, Holding.heavy_tailed(10), {"placement": "pack"}),
    ],
)
def test_blocking_agrees_with_erlang_b(pods, places, load, holding, settings):
    pool = started(pods, load, sessions_per_pod=places, holding=holding, **settings)
    play(pool, 120_000, load / holding.mean_s)
    erlang_b = math.exp(poisson.logpmf(pods * places, load) - poisson.logcdf(pods * places, load))
    assert pool.blocked / pool.attempts == pytest.approx(erlang_b, rel=0.06)
    assert pool.sessions[:pods].max() <= places


def test_a_pod_is_paid_for_while_it_boots_and_takes_nothing_until_then():
    pool = started(0, 0)
    drain_to(pool, 1)
    play(pool, 6, rate=1)
    assert (pool.blocked, pool.pod_seconds) == (pool.attempts, 30)
    play(pool, 6, rate=1)
    assert pool.sessions[0] > 0


def test_a_draining_pod_stays_until_it_is_seen_empty():
    pool, held = started(2, 300), []
    drain_to(pool, 1)
    closed = pool.state[:2].tolist().index(DRAINING)
    while pool.pods == 2:
        held.append(pool.sessions[closed])
        advance(pool, 5)
    assert held == sorted(held, reverse=True)
    assert (held.count(0), pool.cut) == (3, 0)


def test_a_draining_pod_reopens_before_a_new_one_starts():
    pool = started(3, 300)
    drain_to(pool, 1)
    drain_to(pool, 4)
    assert pool.in_state[[ACCEPTING, BOOTING, DRAINING]].tolist() == [3, 1, 0]


def test_a_terminating_pod_cuts_what_outlasts_its_grace():
    pool = started(2, 400, holding=Holding.exponential(1e9))
    terminate_to(pool, 1, 30.0)
    play(pool, 6)
    assert (pool.pods, pool.cut) == (1, 200)


def test_metrics_come_late():
    pool = started(2, 0)
    for _ in range(5):
        advance(pool, 10)
    assert (pool.attempts, seen_counters(pool)) == (50, (20, 0))


@pytest.mark.parametrize("bad", [{"max_pods": 5000}, {"delay_s": 500}, {"placement": "any"}], ids=str)
def test_settings_past_the_limits_are_refused(bad):
    with pytest.raises(InputError):
        PoolSettings(**bad)
