"""A real cluster with nodes, Prometheus and trimtab, which other tests use at the same time."""

from contextlib import nullcontext

import pytest

from tests.cluster import Cluster
from tests.cluster.audit import one_writer
from tests.cluster.fixtures import kube, namespace, pytest_runtest_makereport  # noqa: F401
from tests.cluster.locks import turn


@pytest.fixture(scope="session")
def cluster():
    return Cluster.connect()


@pytest.fixture(autouse=True)
def _turn(request, cluster):
    """An exclusive test runs alone, and the next test finds the operator running however that one ended."""
    alone = request.node.get_closest_marker("exclusive") is not None
    with turn(alone=alone), one_writer(cluster) if alone else nullcontext():
        yield
        if alone:
            cluster.operator.start()
