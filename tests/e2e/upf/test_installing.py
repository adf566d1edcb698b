"""The README's quick start, the Helm chart, and what watches the operator."""

import json
import os
import sys
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.cluster import install
from tests.cluster.operator_pods import NAMESPACE
from tests.cluster.programs import run
from tests.e2e.pool import PATIENCE_S, Pool, eventually
from tests.e2e.upf.scenes import finish_the_drain, hold_a_drain_open
from tests.manual import README, blocks, section
from tests.prometheus_history import url  # noqa: F401

GRAFANA = {"$namespace": ".*", "$name": ".*", "$__rate_interval": "1m"}


@contextmanager
def helm_in_place_of_kustomize(cluster):
    def helm(*arguments):
        run("helm", f"--kubeconfig={cluster.kubeconfig}", f"--namespace={NAMESPACE}", *arguments, "--wait")

    def upgrade(*values):
        settings = [f"--set={value}" for value in (f"image={cluster.image}", *values)]
        helm("upgrade", "--install", "--create-namespace", "trimtab", install.MANIFESTS / "chart", *settings)

    everywhere = cluster.kube.within(None)
    everywhere.kubectl("delete", "--kustomize", install.overlay(cluster), f"--timeout={PATIENCE_S}s")
    try:
        yield upgrade
    finally:
        helm("uninstall", "trimtab", "--ignore-not-found")


@pytest.mark.exclusive
@pytest.mark.usefixtures("installed_afterwards")
def test_the_chart_installs_upgrades_in_mid_drain_and_leaves_nothing_hanging(pool, cluster):
    everywhere = cluster.kube.within(None)
    with helm_in_place_of_kustomize(cluster) as upgrade:
        upgrade("components={network-policies}")
        closed = hold_a_drain_open(pool)
        pods, before = pool.names(), cluster.operator.names()

        assert everywhere.list("ValidatingAdmissionPolicyBinding", "app.kubernetes.io/part-of=trimtab")

        upgrade("operator.replicas=2", "operator.resources.requests.cpu=50m")
        eventually(lambda: not set(before) & set(cluster.operator.names()), "new operator pods")
        finish_the_drain(pool, pods, closed)

        upgrade(f"namespaces={{{pool.namespace}}}")
        assert not everywhere.find("ClusterRoleBinding", "trimtab-operator")
        pool.wait_for_condition("Protected", "False", "NoGuard")
        pool.configure(minReplicas=3, maxReplicas=3)
        pool.wait_for_size(3)
        pool.assert_no_cuts()

    assert not everywhere.find("CustomResourceDefinition", "upfscalers.trimtab.io")
    everywhere.kubectl("delete", "namespace", pool.namespace, f"--timeout={PATIENCE_S}s")


@pytest.mark.exclusive
@pytest.mark.usefixtures("installed_afterwards")
def test_the_quick_start_works_as_the_readme_gives_it(cluster, url, tmp_path):  # noqa: F811
    text = section(README, "Quick start")
    (tmp_path / "upf.yaml").write_text(*blocks(text, "yaml"))
    (tmp_path / "manifests").symlink_to(install.MANIFESTS)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    with ExitStack() as stack:
        cluster.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "core"}})
        stack.callback(cluster.kube.delete, "Namespace", "core")
        core = cluster.kube.within("core")
        eventually(lambda: core.find("ServiceAccount", "default"), "the namespace's account")
        pool = Pool(cluster, "core").start(replicas=3, sessions=60, sessions_per_pod=200, scaler=None)
        stack.enter_context(helm_in_place_of_kustomize(cluster))

        settings = os.environ | cluster.environment() | {"IMAGE": cluster.image, "PROMETHEUS": url}
        printed = run("bash", "-exc", "".join(blocks(text, "sh")), cwd=tmp_path, env=settings).stdout

        for said in ("It would want", "UPFScaler core/upf: ok", "hpa-tuned"):
            assert said in printed
        assert "hpa-tuned" in (tmp_path / "saving.html").read_text()
        assert (pool.replicas(), pool.guarded()) == (3, set())
        pool.assert_no_cuts()


def test_every_query_of_the_dashboard_has_an_answer(pool, cluster):
    pool.start()
    page = yaml.safe_load((install.MANIFESTS / "components/monitoring/dashboard.yaml").read_text())
    dashboard = json.loads(page["data"]["trimtab.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        series, _, label = variable["query"].removeprefix("label_values(").removesuffix(")").rpartition(", ")
        queries.append(f'count by ({label}) ({series}) and on ({label}) {{{label}!=""}}')

    assert len(queries) > len(dashboard["panels"])
    for query in queries:
        for name, value in GRAFANA.items():
            query = query.replace(name, value)
        eventually(lambda query=query: cluster.query(query), f"an answer to {query}")
