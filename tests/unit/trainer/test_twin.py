import time
import zlib

import numpy as np
import pytest

from tests.command_line import refusal
from tests.unit.trainer.pools import HOLDING_S, always, resource, rows_until, shipped, wasteful
from trimtab.trainer import record
from trimtab.trainer.gate import Candidate, Gate
from trimtab.trainer.kind import Past
from trimtab.trainer.rollout import Rollout
from trimtab.trainer.upf import Scaling
from trimtab_models.federation import flatten

KIND, NOW_S = Scaling("ppo"), round(time.time())


async def twin_of(rows):
    past = Past(
        resource=resource(minReplicas=1), status={"load": {"bootSeconds": 12}}, recorded=rows, least_s=7200
    )
    return await KIND.twin(None, past)


def busy(hours=10):
    rows = rows_until(NOW_S, hours)
    rows[:, 1] = 100 + 30 * np.sin(np.arange(len(rows)) / 40)
    return rows


async def test_a_gap_is_no_history():
    assert await twin_of(np.zeros((0, 1))) is None
    assert await twin_of(np.concatenate([rows_until(NOW_S - 86_400, 1), rows_until(NOW_S, 1)])) is None
    twin = await twin_of(np.concatenate([rows_until(NOW_S - 86_400, 2), rows_until(NOW_S, 1)]))
    assert twin.simulated.trace.duration_s == pytest.approx(3 * 3600, abs=600)
    assert (twin.simulated.pool.holding.mean_s, twin.simulated.pool.boot_s) == (HOLDING_S, 12)


async def test_training_never_sees_the_held_out_history():
    rows, start = busy(), shipped()
    changed = rows.copy()
    changed[-len(rows) // 4 :, 1] /= 2
    twins = [await twin_of(rows), await twin_of(changed)]
    first, second = (flatten(KIND.train([twin], start, effort=0.002, seed=1).tensors) for twin in twins)
    assert np.array_equal(first, second)
    assert not np.array_equal(first, flatten(start.tensors))
    assert twins[0].score(start, None) != twins[1].score(start, None)


async def test_a_q_table_learns_the_states_that_the_site_visits_and_keeps_the_others():
    start = shipped("qlearning")
    trained = KIND.train([await twin_of(busy(3))], start, effort=0.03, seed=0)
    moved = (trained.tensors["table"] != start.tensors["table"]).any(axis=1)
    assert 0 < moved.sum() < len(moved)


async def test_training_mends_a_wasteful_model():
    twin, actor = await twin_of(busy()), shipped().tensors["actor"]
    start = always(0.6)
    hidden = -(start.tensors["sizes"][-2] + 1) * start.tensors["sizes"][-1]
    start.tensors["actor"][:hidden] = actor[:hidden]
    trained = KIND.train([twin], start, effort=0.03, seed=0)
    assert twin.score(trained, None).cost < 0.9 * twin.score(start, None).cost


@pytest.mark.parametrize(
    "poisoned", [wasteful(), always(-1.0), always(3e38)], ids=["wastes", "blocks", "huge"]
)
async def test_a_poisoned_aggregate_does_not_pass_the_gate(poisoned):
    gate = Gate(
        twin=await twin_of(busy()), models={"shipped": shipped()}, manual=False, shadow_s=0, now_s=NOW_S
    )
    rollout, notice = gate.review(Rollout(kind="upf-ppo"), Candidate(poisoned, "round 1"))
    assert (rollout.models, notice.reason) == ({"shipped"}, "ModelRefused")


async def test_a_shadow_is_scored_on_new_traffic_only():
    rows = busy()
    rows[-240:-130:15, 1] *= 2
    twin = await twin_of(rows)
    assert twin.score(shipped(), NOW_S) is None
    assert twin.score(always(-1.0), NOW_S - 2 * 3600).holds
    assert not twin.score(always(-1.0), NOW_S - 4 * 3600).holds
    assert twin.score(wasteful(), NOW_S - 4 * 3600).holds


async def test_only_blocking_since_its_promotion_and_past_chance_counts_against_a_model():
    rows = busy()
    rows[-120:-90, 3] = rows[-20:-15, 3] = 0.05
    twin = await twin_of(rows)
    assert "windows were above maxBlockingRate" in twin.missed(NOW_S - 3 * 3600)
    assert twin.missed(NOW_S - 3600) is None


def test_figures_are_recorded_only_while_they_mean_something():
    def figures(**conditions):
        well = {"MetricsValid": ("True", ""), "Ready": ("True", "Scaling")} | conditions
        listed = [
            {"type": name, "status": status, "reason": reason} for name, (status, reason) in well.items()
        ]
        load = {"arrivalsPerSecond": 5, "holdingTimeSeconds": 60, "blockingRate": 0.5}
        return KIND.figures({"load": load, "conditions": listed})

    assert figures() == (5, 60, 0.5)
    assert figures(MetricsValid=("False", "Stale")) is None
    assert np.isnan(figures(ScalingLimited=("True", "AtMaximum"))[2])
    assert np.isnan(figures(Ready=("True", "Observing"))[2])


def test_a_week_fits_a_config_map_and_a_damaged_record_is_dropped():
    rows = np.random.default_rng(0).random((record.MOST_ROWS, 4)).cumsum(axis=0)
    stored = record.encode(rows)
    assert len(stored) < 2**20
    assert np.array_equal(record.decode(stored), rows)
    for damaged in (b"", stored[:1000], zlib.compress(b"text"), record.encode(rows[::-1])):
        assert record.decode(damaged) is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["trainer", "--shadow", "2"], "--shadow is '2'"),
        (["trainer", "--least-history", "30d"], "30m to 6d"),
        (["trainer", "--effort", "nan"], "--effort"),
        (["identity", "Paris"], "lower-case"),
        (["identity", "paris", "--url", "http://paris:8443"], "https://HOST:PORT"),
        (["model", "add", __file__], "is not a trimtab model"),
    ],
)
def test_bad_options_are_refused_in_one_line(arguments, cause):
    assert cause in refusal(*arguments)
