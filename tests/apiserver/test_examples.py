"""Every YAML example in the manual and in manifests/examples is applied, and its controller acts on it.

The test fills in what an example leaves open, as a reader would. Every address becomes one on loopback.
"""

import json
import re
from contextlib import ExitStack

import pytest
import yaml

from tests.apiserver.rig import Operator, deployment, eventually, install, serving
from tests.apiserver.traffic_rig import run_pod
from tests.apiserver.trainer_rig import Trainer, command, install_trainer
from tests.cluster import ControlPlane
from tests.cluster.control_plane import free_ports
from tests.cluster.install import MANIFESTS
from tests.e2e.pool_manifests import merged
from tests.hub import HubProcess
from tests.manual import PAGES, blocks
from trimtab.gateway.standalone import parse_pool

ZONE = "topology.kubernetes.io/zone"
NODES = {"edge-1": "edge", "metro": "metro", "core": "core"}
NO_SERIES = json.dumps({"status": "success", "data": {"resultType": "vector", "result": []}})


def read_examples():
    texts = {page.stem: blocks(page.read_text(), "yaml") for page in PAGES}
    texts |= {path.stem: [path.read_text()] for path in MANIFESTS.glob("examples/*.yaml")}
    found = {
        f"{name.lower()}-{number}": yaml.safe_load(text)
        for name in sorted(texts)
        for number, text in enumerate(texts[name])
    }
    wholes = [each for each in found.values() if each.get("apiVersion", "").startswith("trimtab.io/")]

    def completed(name, example):
        """Part of a spec is laid over the first resource that has those fields, on its own page if it can."""
        if example.keys() & {"kind", "components", "accepting"}:
            return example
        candidates = [found[f"{name.rpartition('-')[0]}-0"], *wholes]
        whole = next(each for each in candidates if example.keys() <= each.get("spec", {}).keys())
        # One way of steering has none of the other's fields.
        spec = whole["spec"] | example if "steering" in example else merged(whole["spec"], example)
        return whole | {"spec": spec}

    return {name: completed(name, example) for name, example in found.items()}


EXAMPLES = read_examples()


def named(test):
    return [name for name, example in EXAMPLES.items() if test(example)]


def of_kind(kind):
    return named(lambda example: example.get("kind") == kind)


OVERLAYS = named(lambda example: "components" in example)
POOL_FILES = named(lambda example: "accepting" in example)


def for_upfscaler(scene, kube, spec):
    """Its pods never start, so only Prometheus is asked for their load."""
    workload = deployment(2) | {"kind": spec["scaleTargetRef"].get("kind", "Deployment")}
    kube.apply(workload)
    if secret := spec["metrics"].get("prometheus", {}).get("secretRef"):
        metadata = secret | {"labels": {"trimtab.io/secret": "true"}}
        kube.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": "t"}})
    return json.loads(re.sub(r'https?://[^/"]+', scene.server, json.dumps(spec)))


def for_trafficpolicy(_, kube, spec):
    run_pod(kube, "app", labels=spec["podSelector"]["matchLabels"], address="127.0.0.1")[1]()
    return spec


def for_sfcchain(_, kube, spec):
    return spec


def for_federation(scene, kube, spec):
    def identity(site, *options):
        return command(scene.cluster, "identity", site, "-n", kube.namespace, *options).stdout

    def entry(site):
        """Only this site's trainer listens."""
        url = f"--url=https://127.0.0.1:{ports[site]}"
        return yaml.safe_load(identity(site, url, *([] if site == own else [f"--secret={site}"])))

    own = spec["site"]
    if "hub" in spec:
        (folder := scene.folder / kube.namespace).mkdir()
        keys = {own: identity(own).encode(), "other": identity("other", "--secret=other").encode()}
        hub = scene.enter_context(HubProcess(folder, keys))
        return merged(spec, {"hub": {"address": hub.address, "certificate": hub.certificate}})
    sites = dict.fromkeys([own, *(peer["name"] for peer in spec["peers"])])
    ports = dict(zip(sites, free_ports(len(sites)), strict=True))
    entries = {site: entry(site)[0] for site in sites}
    return spec | {"port": ports[own], "peers": [entries[peer["name"]] for peer in spec["peers"]]}


PREPARATIONS = {
    "UPFScaler": for_upfscaler,
    "TrafficPolicy": for_trafficpolicy,
    "SFCChain": for_sfcchain,
    "Federation": for_federation,
}


class Scene(ExitStack):
    def start(self, folder):
        self.folder, self.cluster = folder, self.enter_context(ControlPlane(folder)).cluster
        self.server = f"http://127.0.0.1:{self.enter_context(serving(lambda _: (200, NO_SERIES)))}"
        install(self.cluster)
        install_trainer(self.cluster)
        self.cluster.kube.apply(*(EXAMPLES[name] for name in of_kind("ConfigMap")))
        self._add_nodes()
        self.enter_context(Operator(self.cluster, folder))
        trainer = Trainer(self.cluster, folder)
        self.callback(trainer.kill)
        trainer.start()

    def _add_nodes(self):
        kube, room = self.cluster.kube, {"cpu": "8", "memory": "8Gi", "pods": "50"}
        status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        for name, zone in NODES.items():
            kube.create(
                {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {ZONE: zone}}}
            )
            kube.patch("Node", name, {"status": status}, "status")
            kube.patch("Node", name, {"spec": {"taints": None}})

    def apply(self, kube, name, **reasons):
        """Gives the status, once its conditions have these reasons."""
        example = EXAMPLES[name]
        kind, metadata = example["kind"], example["metadata"] | {"namespace": kube.namespace}
        kube.create(example | {"metadata": metadata, "spec": PREPARATIONS[kind](self, kube, example["spec"])})

        def reached():
            status = kube.get(kind, metadata["name"]).get("status", {})
            found = {each["type"]: each["reason"] for each in status.get("conditions", ())}
            assert reasons.items() <= found.items(), json.dumps(status)
            return status

        return eventually(reached, f"{name} to have {reasons}")


@pytest.fixture(scope="module")
def cluster(scene):
    return scene.cluster


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with Scene() as scene:
        scene.start(tmp_path_factory.mktemp("examples"))
        yield scene


def test_no_example_is_left_out():
    resources = [name for kind in (*PREPARATIONS, "ConfigMap") for name in of_kind(kind)]
    assert sorted(resources + OVERLAYS + POOL_FILES) == sorted(EXAMPLES)


@pytest.mark.parametrize("name", of_kind("SFCChain"))
def test_a_chain_is_placed_and_its_functions_are_made(scene, kube, name):
    scene.apply(kube, name, Placed="Fits", Ready="FunctionNotReady")
    assert len(kube.list("Deployment")) == len(EXAMPLES[name]["spec"]["functions"])
    # The next example needs the links' bandwidth.
    kube.delete("SFCChain", EXAMPLES[name]["metadata"]["name"])


@pytest.mark.parametrize("name", of_kind("UPFScaler"))
def test_a_scaler_takes_up_its_workload(scene, kube, name):
    status = scene.apply(kube, name, TargetValid="AsExpected", ModelValid="AsExpected", MetricsValid="Empty")
    assert status["desired"] == EXAMPLES[name]["spec"].get("minReplicas", 2)


@pytest.mark.parametrize("name", of_kind("TrafficPolicy"))
def test_a_policy_finds_its_pod_and_asks_for_the_agent(scene, kube, name):
    assert scene.apply(kube, name, Ready="NoAgent", ClassesMatch="AsExpected")["pods"] == 1


@pytest.mark.parametrize("name", of_kind("Federation"))
def test_a_federation_reaches_its_hub_or_waits_for_its_peers(scene, kube, name):
    scene.apply(kube, name, Ready="Hub" if "hub" in EXAMPLES[name]["spec"] else "NoQuorum")


@pytest.mark.parametrize("name", OVERLAYS)
def test_an_overlay_installs(scene, tmp_path, name):
    (tmp_path / "manifests").symlink_to(MANIFESTS)
    (overlay := tmp_path / "overlay").mkdir()
    whole = {"resources": ["../manifests/base"]} | EXAMPLES[name]
    (overlay / "kustomization.yaml").write_text(json.dumps(whole).replace("REGISTRY", "localhost"))
    scene.cluster.kube.within(None).kubectl("apply", "--kustomize", overlay)


@pytest.mark.parametrize("name", POOL_FILES)
def test_a_gateways_pool_file_is_read(name):
    assert parse_pool(yaml.safe_dump(EXAMPLES[name]).encode(), name).members
