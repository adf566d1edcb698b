"""The trainer's twin, fitted to what a real Prometheus holds. It needs no API server."""

import time

import numpy as np
import pytest

from tests.prometheus_history import url  # noqa: F401
from tests.unit.trainer.pools import HOLDING_S, resource, rows_until
from trimtab.kube.controller import Cluster
from trimtab.kube.secrets import Secrets
from trimtab.trainer.kind import Past
from trimtab.trainer.upf import Scaling


async def twin_of(address, recorded):
    scaler = resource(metrics={"profile": "open5gs", "prometheus": {"url": address}})
    status = {"conditions": [{"type": "MetricsValid", "status": "True"}]}
    past = Past(resource=scaler, status=status, recorded=recorded, least_s=7200)
    return (await Scaling("ppo").twin(Cluster(api=None, http=None, secrets=Secrets(None)), past)).simulated


async def test_a_new_trainer_starts_from_the_history_in_prometheus(url):  # noqa: F811
    twin = await twin_of(url, np.zeros((0, 1)))
    assert twin.trace.duration_s == pytest.approx(6 * 3600, abs=300)
    assert twin.trace.mean == pytest.approx(10, rel=0.03)
    assert twin.pool.holding.mean_s == pytest.approx(300, rel=0.03)


async def test_recorded_history_stands_in_when_prometheus_fails(url):  # noqa: F811
    assert (await twin_of(f"{url}/wrong", rows_until(time.time()))).pool.holding.mean_s == HOLDING_S
