"""A real Prometheus that already holds six hours of three Open5GS UPFs."""

import socket
import struct
import subprocess
import time

import pytest
import requests

from tests.cluster import wait_until
from tests.cluster.programs import program

END_S = int(time.time()) // 3600 * 3600
PODS = (("core", "upf-0"), ("core", "upf-1"), ("other", "upf-0"))
METRICS = {
    "fivegs_upffunction_sm_n4sessionestabreq": lambda seconds: 5 * (seconds % 9000),
    "fivegs_upffunction_upf_sessionnbr": lambda _: 1500,
}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def series(labels, value):
    named = (field(1, field(1, name.encode()) + field(2, text.encode())) for name, text in labels.items())
    samples = (
        field(2, struct.pack("<BdB", 9, value(seconds), 16) + varint((END_S - 21_600 + seconds) * 1000))
        for seconds in range(0, 21_601, 30)
    )
    return field(1, b"".join([*named, *samples]))


def remote_write():
    """Six hours of each pod, as a protobuf WriteRequest in a Snappy block of one literal."""
    request = b"".join(
        series({"__name__": name, "namespace": namespace, "pod": pod}, value)
        for name, value in METRICS.items()
        for namespace, pod in PODS
    )
    return varint(len(request)) + struct.pack("<BI", 63 << 2, len(request) - 1) + request


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "prometheus.yml").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    url = f"http://{address}"
    command = [program("prometheus"), f"--web.listen-address={address}", "--web.enable-remote-write-receiver"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stderr=log) as server:
        try:
            wait_until(lambda: "Server is ready" in (folder / "log").read_text(), "Prometheus to be ready")
            requests.post(f"{url}/api/v1/write", remote_write(), timeout=30).raise_for_status()
            yield url
        finally:
            server.kill()
