"""The SFCChain controller, with this test for the scheduler and the kubelets.

Each test has an island of the topology to itself, and they run at once, so that their waits overlap.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import count

import pytest

from tests.apiserver.rig import HOME, Operator, eventually, install
from tests.cluster.errors import ApiError
from tests.cluster.waiting import stays
from tests.e2e.chain.manifests import Watched, function, sfc_chain, topology
from trimtab.chain.tunnels import MOST_END_PODS

SCENES = []
READY = {"type": "Ready", "status": "True"}
REFUSED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
UNSCHEDULABLE = {"status": {"conditions": [REFUSED | {"lastTransitionTime": "2020-01-01T00:00:00Z"}]}}


def scene(play):
    SCENES.append(play)
    return play


class Island:
    """a, b and c have 2 cores each. a-b is 1 ms, b-c 2 ms and a-c 2.5 ms."""

    def __init__(self, kube, prefix):
        self.kube, self.starts_pods, self.beats = kube, True, count()
        self.a, self.b, self.c = (f"{prefix}-{letter}" for letter in "abc")
        self.links = [(self.a, self.b, 1, "1G"), (self.b, self.c, 2, "1G"), (self.a, self.c, 2.5, "1G")]
        for name in (self.a, self.b, self.c):
            kube.create(
                {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"name": name}}}
            )
            room = {"cpu": "2", "memory": "4Gi", "pods": "50"}
            kube.patch("Node", name, {"status": {"allocatable": room, "conditions": [READY]}}, "status")
            kube.patch("Node", name, {"spec": {"taints": None}})

    def chain(self, *functions, name="web", egress=None, **spec):
        self.kube.apply(sfc_chain(name, self.a, egress or self.a, list(functions), **spec))
        return Watched(self.kube, name)

    def squat(self, node, cpu):
        spec = function("other", cpu=cpu, nodeName=node)["template"]["spec"]
        self.kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node}, "spec": spec})


def play_nodes(kube, islands, stop):
    addresses = (f"10.8.{number // 250}.{number % 250 + 1}" for number in count())
    while not stop.wait(1):
        for pod in kube.within(None).list("Pod", "trimtab.io/chain"):
            here, name = kube.within(pod["metadata"]["namespace"]), pod["metadata"]["name"]
            with suppress(ApiError):
                if "deletionTimestamp" in pod["metadata"]:
                    here.delete("Pod", name, grace_s=0)
                elif "nodeName" not in pod["spec"] and islands[here.namespace].starts_pods:
                    (required,) = pod["spec"]["affinity"]["nodeAffinity"].values()
                    (node,) = required["nodeSelectorTerms"][0]["matchFields"][-1]["values"]
                    binding = {"metadata": {"name": name}, "target": {"name": node}}
                    here.request("POST", here.path("Pod", name, "binding"), json=binding)
                    status = {"phase": "Running", "podIP": next(addresses), "conditions": [READY]}
                    here.patch("Pod", name, {"status": status}, "status")
        for island in islands.values():
            for node in (island.a, island.b, island.c) if next(island.beats) % 10 == 0 else ():
                lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": node}}
                renewed = {"renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
                kube.within("kube-node-lease").apply(lease | {"spec": renewed})


@pytest.fixture(scope="module")
def played(cluster, tmp_path_factory):
    install(cluster)
    with ExitStack() as stack:
        islands = [
            Island(stack.enter_context(cluster.kube.fresh_namespace()), f"n{number}")
            for number in range(len(SCENES))
        ]
        for island in islands:
            for node in (island.a, island.b, island.c):
                stack.callback(cluster.kube.delete, "Node", node)
        cluster.kube.apply(topology(*(link for island in islands for link in island.links)))
        stack.callback(cluster.kube.within(HOME).delete, "ConfigMap", "trimtab-topology")
        operator = stack.enter_context(Operator(cluster, tmp_path_factory.mktemp("operator")))
        threads, stop = stack.enter_context(ThreadPoolExecutor(len(SCENES) + 1)), threading.Event()
        stack.callback(stop.set)
        nodes = threads.submit(
            play_nodes, cluster.kube, {each.kube.namespace: each for each in islands}, stop
        )
        yield {play: threads.submit(play, island) for play, island in zip(SCENES, islands, strict=True)}
        assert not nodes.done(), nodes.result()
        assert [line for line in operator.log() if line["level"] == "ERROR"] == []


def reaches(chain, kind, reason):
    return eventually(lambda: chain.has(kind, reason), f"{kind} to be {reason}")


def settles_on(chain, *nodes):
    eventually(
        lambda: chain.nodes() == list(nodes) and set(chain.paths()) == {"Serving"}, f"a path on {nodes}"
    )
    reaches(chain, "Ready", "Serving")


@scene
def functions_get_owned_objects_and_their_next_hops(island):
    island.kube.patch("Node", island.b, {"spec": {"taints": [{"key": "nf", "effect": "NoSchedule"}]}})
    first = function("firewall", cpu="2") | {"delay": "500us"}
    chain = island.chain(
        first,
        function("nat", cpu="1"),
        function("dpi", cpu="1", tolerations=[{"operator": "Exists"}]),
        egress=island.c,
    )
    settles_on(chain, island.a, island.c, island.c)
    assert chain.status()["expectedDelayMs"] == 3
    assert chain.status()["model"]["live"] == "shipped"
    services = {each["metadata"]["name"]: each["spec"]["selector"] for each in chain.owned("Service")}
    pods = {each["metadata"]["labels"]["trimtab.io/function"]: each for each in chain.owned("Pod")}
    hops = {
        name: {v["name"]: v["value"] for v in pod["spec"]["containers"][0]["env"]}
        for name, pod in pods.items()
    }
    assert services["web"]["trimtab.io/function"] == "firewall"
    assert services[hops["firewall"]["TRIMTAB_NEXT_HOST"].split(".")[0]]["trimtab.io/function"] == "nat"
    assert hops["dpi"]["TRIMTAB_NEXT_HOP"] == "server:7000"

    def versions():
        objects = [island.kube.get("SFCChain", "web"), *chain.owned(), *chain.owned("Service")]
        return [each["metadata"]["resourceVersion"] for each in objects]

    before = versions()
    stays(lambda: versions() == before, "nothing written", for_s=11, every_s=2)
    island.kube.delete("Deployment", chain.owned()[0]["metadata"]["name"])
    eventually(lambda: len(chain.owned()) == 3, "the Deployment to be made again")
    owners = {
        each["metadata"]["ownerReferences"][0]["kind"] for each in chain.owned() + chain.owned("Service")
    }
    assert owners == {"SFCChain"}


@scene
def a_chain_waits_for_room_and_an_edit_that_cannot_fit_leaves_it_alone(island):
    for node in (island.a, island.b):
        island.squat(node, "1500m")
    eventually(lambda: len(island.kube.list("Pod")) == 2, "the other pods")
    only = function("dpi", cpu="1", nodeSelector={"name": island.b})
    chain = island.chain(only, maxDelay="3ms", mode="Observe")
    assert '"dpi"' in reaches(chain, "Ready", "InsufficientCPU")
    island.chain(only, maxDelay="3ms")
    reaches(chain, "Ready", "InsufficientCPU")
    assert chain.owned() == chain.owned("Service") == []
    island.kube.delete("Pod", island.b, grace_s=0)
    settles_on(chain, island.b)
    paths, made = chain.paths(), [each["metadata"]["uid"] for each in chain.owned()]
    for edit, reason in [
        ({"maxDelay": "1ms"}, "DelayBound"),
        ({"bandwidth": "600M"}, "InsufficientBandwidth"),
        ({"functions": [function("dpi", cpu="3")]}, "InsufficientCPU"),
        ({"functions": [function("dpi", cpu="1500m", nodeSelector={"name": island.b})]}, "NoRoomToMove"),
    ]:
        island.chain(*edit.pop("functions", [only]), **edit)
        reaches(chain, "Placed", reason)
        chain.has("Ready", "Serving")
        assert (chain.paths(), [each["metadata"]["uid"] for each in chain.owned()]) == (paths, made)


@scene
def chains_made_at_once_do_not_book_the_same_cpu(island):
    island.starts_pods = False
    chains = [island.chain(function("dpi", cpu="1500m"), name=f"c{number}") for number in range(5)]
    eventually(lambda: all(chain.status().get("conditions") for chain in chains), "five verdicts")
    assert sorted(node for chain in chains for node in chain.nodes()) == [island.a, island.b, island.c]


@scene
def chains_made_at_once_do_not_book_the_same_bandwidth(island):
    dpi = function("dpi", nodeSelector={"name": island.a})
    chains = [island.chain(dpi, name=f"c{number}", egress=island.b, bandwidth="400M") for number in range(3)]
    eventually(lambda: all(chain.status().get("conditions") for chain in chains), "three verdicts")
    (left_out,) = (chain for chain in chains if not chain.nodes())
    left_out.has("Placed", "InsufficientBandwidth")
    island.kube.delete("SFCChain", next(chain.name for chain in chains if chain is not left_out))
    settles_on(left_out, island.a)


@scene
def the_new_path_starts_before_the_old_one_goes(island):
    chain = island.chain(function("dpi"), moves={"after": "1s"})
    settles_on(chain, island.a)
    old = chain.paths()["Serving"]["id"]

    def entered():
        return island.kube.get("Service", "web")["spec"]["selector"]["trimtab.io/path"]

    island.starts_pods = False
    island.kube.patch("Node", island.a, {"spec": {"unschedulable": True}})
    reaches(chain, "Moving", "FunctionNotReady")
    assert (len(chain.owned()), entered(), chain.nodes()) == (2, old, [island.a])
    # As after a drain. Once the cordon is gone, the node must not be held against the function.
    (evicted,) = island.kube.list("Pod", f"trimtab.io/path={old}")
    island.kube.patch("Pod", evicted["metadata"]["name"], UNSCHEDULABLE, "status")
    island.starts_pods = True
    settles_on(chain, island.b)
    assert (len(chain.owned()), entered()) == (1, chain.paths()["Serving"]["id"])
    island.kube.patch("Node", island.a, {"spec": {"unschedulable": False}})
    eventually(lambda: chain.nodes() == [island.a], "the move to a better placement")


@scene
def a_small_gain_moves_nothing_and_a_failed_node_does(island):
    island.squat(island.a, "2")
    island.squat(island.c, "2")
    chain = island.chain(function("dpi"), egress=island.c, mode="Observe")
    eventually(lambda: chain.nodes() == [island.b], "the other pods to be counted")
    island.chain(function("dpi"), egress=island.c, moves={"after": "1s"})
    settles_on(chain, island.b)
    island.kube.delete("Pod", island.c, grace_s=0)
    stays(lambda: set(chain.paths()) == {"Serving"}, "3 ms, with 2.5 on offer", for_s=16, every_s=2)
    assert chain.nodes() == [island.b]
    island.kube.patch("Node", island.b, {"status": {"conditions": [READY | {"status": "False"}]}}, "status")
    settles_on(chain, island.c)


@scene
def a_node_that_the_scheduler_refuses_is_given_up(island):
    island.starts_pods = False
    chain = island.chain(function("dpi"))
    (pod,) = eventually(lambda: chain.owned("Pod"), "the pod")
    island.kube.patch("Pod", pod["metadata"]["name"], UNSCHEDULABLE, "status")
    eventually(lambda: chain.nodes() == [island.b], "another node")


@scene
def observing_reports_a_placement_and_books_nothing(island):
    end = {"node": None, "nodeSelector": {"name": island.c}}
    whole = [function("dpi", cpu="2", nodeSelector={"name": island.b})]
    chains = [island.chain(*whole, name=name, mode="Observe") for name in ("one", "two")]
    for chain in chains:
        island.kube.patch("SFCChain", chain.name, {"spec": {"egress": end}})
        reaches(chain, "Ready", "Observing")
        assert (chain.status()["route"], chain.paths()) == (f"{island.a} > {island.b} > {island.c}", {})
    assert island.kube.list("Deployment") == island.kube.list("Service") == []


@scene
def a_chain_can_do_no_more_than_its_namespace_allows(island):
    kube = island.kube
    kube.patch(
        "Namespace",
        kube.namespace,
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}},
    )
    theirs = kube.create(
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "taken"},
            "spec": {"ports": [{"port": 1}]},
        }
    )
    privileged = island.chain(function("dpi", container={"securityContext": {"privileged": True}}))
    taken = island.chain(function("dpi"), name="taken")
    bypassing = island.chain(function("dpi", nodeName=island.c), name="bypassing")
    invalid = island.chain(function("dpi"), function("nat", restartPolicy="Never"), name="invalid")
    assert "PodSecurity" in reaches(privileged, "Ready", "PodRefused")
    assert "is not this chain's" in reaches(taken, "Ready", "ObjectRefused")
    assert "nodeName" in reaches(bypassing, "Ready", "InvalidSpec")
    assert "restartPolicy" in reaches(invalid, "Ready", "ObjectRefused")
    assert kube.get("Service", "taken") == theirs
    assert privileged.paths() == taken.paths() == invalid.paths() == {}
    assert kube.list("Pod") == taken.owned() == invalid.owned() == invalid.owned("Service") == []


@scene
def tunnels_wait_for_the_agent(island):
    steering = {"method": "tunnel", "sources": {"app": "client"}, "destinations": {"app": "server"}}
    chain = island.chain(function("dpi"), steering=steering)
    assert "agent" in reaches(chain, "Ready", "TunnelsNotReady")
    assert [len(layer) for layer in chain.paths()["Starting"]["layers"]] == [0, 1, 0]


@scene
def a_tunnel_with_too_many_sources_says_so(island):
    spec = {
        "nodeName": island.c,
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "a", "image": "a"}],
    }
    for number in range(MOST_END_PODS + 2):
        metadata = {"name": f"client-{number}", "labels": {"app": "client"}}
        island.kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        status = {"phase": "Running", "podIP": f"10.9.0.{number + 1}"}
        island.kube.patch("Pod", metadata["name"], {"status": status}, "status")
    steering = {"method": "tunnel", "sources": {"app": "client"}, "destinations": {"app": "server"}}
    chain = island.chain(function("dpi"), steering=steering)
    assert f"over {MOST_END_PODS}" in reaches(chain, "Ready", "TooManyPods")


@pytest.mark.parametrize("play", SCENES, ids=lambda play: play.__name__)
def test(played, play):
    played[play].result()


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"ingress": {"nodeSelector": {"zone": "a"}}}, "give node or nodeSelector"),
        ({"functions": [function("dpi"), function("dpi")]}, "a name of its own"),
        ({"steering": {"upstream": "server:80"}}, "proxy takes a port"),
        ({"steering": {"method": "tunnel", "sources": {"app": "client"}}}, "tunnel takes sources"),
        ({"maxDelay": "20"}, "spec.maxDelay"),
        ({"bandwidth": 0}, "above zero"),
    ],
)
def test_the_api_server_refuses_a_spec_that_makes_no_sense(kube, spec, complaint):
    with pytest.raises(ApiError, match=complaint):
        kube.create(sfc_chain("web", "a", "b", spec.pop("functions", [function("dpi")]), **spec))
