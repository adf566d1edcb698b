"""The test cluster enforces no NetworkPolicy, so each flow is judged here, against the rendered workloads."""

from typing import NamedTuple

import pytest

from tests.apiserver.rig import scaler
from tests.unit.manifests.test_chart import COMPONENTS, by_name, helm
from trimtab.agent import address
from trimtab.federation import spec as federation
from trimtab.gateway import settings as gateway
from trimtab.pfcp.messages import PORT as PFCP
from trimtab.upf.gateway.objects import Image, behind_service, settings_of
from trimtab.upf.spec import GatewaySpec, UPFScalerSpec

HOME = "platform"
NAMESPACE_LABELS = {"observability": {"trimtab.io/monitoring": "true"}}


class Pod(NamedTuple):
    namespace: str
    labels: dict
    ports: dict

    @classmethod
    def of(cls, workload, namespace):
        template = workload["spec"]["template"]
        ports = [port for each in template["spec"]["containers"] for port in each.get("ports", ())]
        return cls(namespace, template["metadata"]["labels"], {p["name"]: p["containerPort"] for p in ports})


def selects(selector, labels):
    assert set(selector) <= {"matchLabels"}
    return selector.get("matchLabels", {}).items() <= labels.items()


def is_among(peers, pod):
    labels = {"kubernetes.io/metadata.name": pod.namespace} | NAMESPACE_LABELS.get(pod.namespace, {})
    return not peers or any(
        selects(peer["namespaceSelector"], labels) and selects(peer.get("podSelector", {}), pod.labels)
        for peer in peers
    )


def opens(ports, pod, port):
    return port in {(one.get("protocol", "TCP"), pod.ports.get(one["port"], one["port"])) for one in ports}


def admitted(policies, source, target, port):
    specs = [
        policy["spec"]
        for policy in policies
        if policy["metadata"]["namespace"] == target.namespace
        and selects(policy["spec"]["podSelector"], target.labels)
    ]
    rules = [rule for spec in specs for rule in spec["ingress"]]
    return not specs or any(
        is_among(rule.get("from", ()), source) and opens(rule["ports"], target, port) for rule in rules
    )


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return list(by_name(helm(tmp_path_factory.mktemp("chart"), HOME, components=COMPONENTS).stdout).values())


@pytest.fixture(scope="module")
def policies(objects):
    return [each for each in objects if each["kind"] == "NetworkPolicy"]


@pytest.fixture(scope="module")
def pods(objects):
    """The gateway stands in the operator's own namespace, where a policy is likeliest to catch it."""
    spec = UPFScalerSpec.model_validate(scaler(drain={"method": "gateway"})["spec"])
    settings = settings_of(spec, address="10.0.0.1", pod_selector="app=upf")
    made = {kind.name: body for kind, body in behind_service("upf", settings, GatewaySpec(), Image("", []))}
    ours = {
        each["metadata"]["name"].removeprefix("trimtab-"): Pod.of(each, each["metadata"]["namespace"])
        for each in objects
        if each["kind"] in ("Deployment", "DaemonSet")
    }
    others = {name: Pod(name, {}, {}) for name in ("monitoring", "observability", "core", "elsewhere")}
    return ours | others | {"gateway": Pod.of(made["Deployment"], HOME)}


def tcp(port):
    return "TCP", port


SCRAPED = {"operator": 9090, "trainer": 9090, "agent": address.PORT, "gateway": gateway.HTTP_PORT}
NEEDED = [
    *(
        (prometheus, target, tcp(port))
        for prometheus in ("monitoring", "observability")
        for target, port in SCRAPED.items()
    ),
    ("core", "operator", tcp(8443)),
    ("operator", "agent", tcp(address.PORT)),
    ("operator", "gateway", tcp(gateway.HTTP_PORT)),
    ("gateway", "gateway", tcp(gateway.JOURNAL_PORT)),
    ("core", "gateway", ("UDP", gateway.SERVICE_TARGET_PORT)),
    ("core", "gateway", ("UDP", gateway.SECOND_TARGET_PORT)),
    ("core", "gateway", ("UDP", PFCP)),
    ("elsewhere", "trainer", tcp(federation.PORT)),
    ("elsewhere", "hub", tcp(9092)),
]
BARRED = [
    ("core", "operator", tcp(9090)),
    ("monitoring", "operator", tcp(8080)),
    ("core", "agent", tcp(address.PORT)),
    ("hub", "agent", tcp(address.PORT)),
]


@pytest.mark.parametrize(("source", "target", "port"), NEEDED + BARRED, ids=str)
def test_a_flow_is_admitted_only_if_it_is_needed(policies, pods, source, target, port):
    assert port[0] == "UDP" or port[1] in pods[target].ports.values()
    assert admitted(policies, pods[source], pods[target], port) == ((source, target, port) in NEEDED)


def test_nothing_that_trimtab_calls_is_barred(policies):
    assert [policy["spec"]["policyTypes"] for policy in policies] == [["Ingress"]] * 2
