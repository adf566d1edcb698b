"""Pods that look ready, and are not capacity."""

from types import SimpleNamespace

import pytest

from trimtab.gateway.view import PodView, View
from trimtab.upf.metrics.reading import Fault, Sample, Unknown
from trimtab.upf.metrics.signalling import Sighting, Signalling
from trimtab.upf.pods import Pod

SILENT = Unknown(Fault.UNREACHABLE, "it did not answer")
HEARD = Sample(at_s=1, stamp=1, sessions=7)


async def reading(own, *, associated=True, trouble=None):
    async def read(_):
        return {"a": own}

    counts = {"sessions": 7, "attempts": 9, "rejects": 0}
    seen = PodView(name="a", accepting=True, associated=associated, n3=None, trouble=trouble, **counts)
    sighting = Sighting(View(smf="10.0.0.1", smf_heard=True, pods={"uid": seen}), 1)
    pods = [SimpleNamespace(name="a", uid="uid")]
    return (await Signalling(sighting, SimpleNamespace(read=read)).read(pods))["a"]


async def test_a_pod_that_the_gateway_refuses_is_not_associated():
    assert (await reading(HEARD)).associated
    assert not (await reading(HEARD, trouble="DuplicateN3")).associated


async def test_a_hung_upf_is_told_from_a_dead_exporter():
    assert await reading(SILENT) == SILENT
    hung = await reading(SILENT, associated=False)
    assert (hung.associated, hung.sessions, hung.spoiled) == (False, 7, SILENT)


@pytest.mark.parametrize(("reason", "ready"), [("ReadinessGatesNotReady", True), (None, False)])
def test_a_gated_pod_on_a_lost_node_is_not_ready(reason, ready):
    metadata = {"name": "a", "uid": "a", "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    conditions = [
        {"type": "ContainersReady", "status": "True"},
        {"type": "Ready", "status": "False", "reason": reason},
    ]
    spec = {"readinessGates": [{"conditionType": "trimtab.io/serving"}]}
    assert Pod.of({"metadata": metadata, "spec": spec, "status": {"conditions": conditions}}).ready == ready
