"""The Dockerfile deletes parts of the libraries, and must leave all that trimtab uses."""

from tests.e2e.pool import eventually

IMPORT_ALL = """
import importlib, pkgutil
for name in ("trimtab", "trimtab_simulator", "trimtab_models"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            assert error.name in ("flwr", "grpc", "httpx", "ray"), "only the extra flower may be missing"

# What the libraries load only when they are used.
import io, matplotlib.figure, numba, torch, xgboost
torch.optim.Adam(torch.nn.Linear(1, 1).parameters()).step()
numba.njit(lambda: 1)()
xgboost.train({}, xgboost.DMatrix([[0], [1]], [0, 1]), 1)
matplotlib.figure.Figure().subplots().figure.savefig(io.BytesIO(), format="svg")
"""


def test_every_module_and_its_libraries_load(cluster, kube):
    container = {"name": "main", "image": cluster.image, "command": ["python", "-c", IMPORT_ALL]}
    spec = {"restartPolicy": "Never", "containers": [container]}
    kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "imports"}, "spec": spec})

    def ending():
        return {kube.get("Pod", "imports")["status"]["phase"]} & {"Succeeded", "Failed"}

    assert eventually(ending, "the pod to end", timeout_s=400) == {"Succeeded"}, kube.logs("imports")
