import re

import pytest

from tests.apiserver.rig import scaler
from tests.cluster import ApiError
from trimtab.upf.spec import UPFScalerSpec

WINDOW = {"start": "02:00", "end": "04:00"}
WRONG = {
    "spec.maxReplicas: Invalid value": {"minReplicas": 5, "maxReplicas": 4},
    "spec.minReplicas": {"minReplicas": 0},
    "spec.maxReplicas": {"maxReplicas": 1001},
    "spec.sessionsPerPod": {"sessionsPerPod": 0},
    "spec.maxBlockingRate": {"maxBlockingRate": 5},
    "spec.mode": {"mode": "observe"},
    "spec.cpuPerPod": {"cpuPerPod": "0m"},
    "spec.throughputPerPod": {"throughputPerPod": "2GB"},
    "spec.scaleTargetRef.kind": {"scaleTargetRef": {"kind": "DaemonSet"}},
    "spec.scaleTargetRef.name": {"scaleTargetRef": {"name": "../secrets"}},
    "spec.metrics.profile": {"metrics": {"profile": "custom"}},
    "spec.metrics.sessions: Invalid value": {"metrics": {"sessions": {"query": "up"}}},
    "give either name or query": {"metrics": {"sessions": {}}},
    "spec.metrics.sessions.name": {"metrics": {"sessions": {"name": "up} or vector(0)"}}},
    "spec.metrics.sessions.labels": {"metrics": {"sessions": {"name": "up", "labels": {"a b": "c"}}}},
    "spec.metrics.prometheus.url": {"metrics": {"prometheus": {"url": "file:///etc/passwd"}}},
    "spec.drain.webhook": {"drain": {"method": "webhook"}},
    "spec.drain.timeout": {"drain": {"timeout": "10"}},
    "spec.drain.maintenanceWindow": {"drain": {"maintenanceWindow": WINDOW}},
    "spec.drain.maintenanceWindow.timeZone": {
        "drain": {"timeout": "1h", "maintenanceWindow": WINDOW | {"timeZone": "Europe/Atlantis"}}
    },
    "spec.policy.algorithm": {"policy": {"algorithm": "dqn"}},
    'unknown field "spec.sessionPerPod"': {"sessionPerPod": 5},
}


@pytest.mark.parametrize("named", WRONG)
def test_a_wrong_spec_is_refused_with_the_field_named(cluster, named):
    with pytest.raises(ApiError, match=re.escape(named)):
        cluster.kube.create(scaler(**WRONG[named]))


def test_the_api_server_and_the_operator_fill_in_the_same_defaults(kube):
    stored = kube.create(scaler())["spec"]
    assert (stored["minReplicas"], stored["policy"]["algorithm"], stored["drain"]["timeout"]) == (
        2,
        "ppo",
        "none",
    )
    assert UPFScalerSpec.model_validate(stored) == UPFScalerSpec.model_validate(scaler()["spec"])


def test_the_target_cannot_change(kube):
    kube.create(scaler())
    with pytest.raises(ApiError, match="scaleTargetRef cannot change"):
        kube.patch("UPFScaler", "upf", {"spec": {"scaleTargetRef": {"name": "other"}}})
