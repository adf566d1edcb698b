"""A cluster made by kind, for hosts with a Docker engine."""

import base64
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.cluster import audit, record
from tests.cluster.certificates import KeyPair, write_kubeconfig
from tests.cluster.cluster import Cluster
from tests.cluster.programs import REPOSITORY, installed, run

NAME = "trimtab-e2e"
NODE_IMAGE = "kindest/node:v1.34.0"
IMAGE = "localhost/trimtab:e2e"
# Like CoreDNS in the other kind of cluster, it answers for a headless Service with a TTL of 1 s.
SHORT_TTL = {"ttl 30": "ttl 1", "cache 30": "cache 1"}
AUDIT_FOLDER = "/var/log/audit"


def obstacle():
    """Why this host cannot run the cluster, if it cannot."""
    if not installed("docker") or run("docker", "info", check=False).returncode:
        return "there is no Docker engine"
    return None if installed("kind") else "kind is not installed"


def isolate(supervise):
    with record.sole_owner():
        return supervise()


def entrance(*, network=True):
    """kind's cluster is in reach of any process of the host."""
    return []


def join_network():
    """The same holds for its network."""


def load_images(_cluster=None):
    run("docker", "build", "--build-arg=TORCH_INDEX_URL", "--tag", IMAGE, REPOSITORY)
    run("kind", "load", "docker-image", "--name", NAME, IMAGE)


def audited_control_plane():
    files = {"audit-policy-file": f"{AUDIT_FOLDER}/policy.yaml", "audit-log-path": f"{AUDIT_FOLDER}/log"}
    volume = {"name": "audit", "hostPath": AUDIT_FOLDER, "mountPath": AUDIT_FOLDER}
    patch = {"kind": "ClusterConfiguration", "apiServer": {"extraArgs": files, "extraVolumes": [volume]}}
    policy = {"hostPath": str(audit.POLICY), "containerPath": files["audit-policy-file"], "readOnly": True}
    return {"role": "control-plane", "kubeadmConfigPatches": [yaml.dump(patch)], "extraMounts": [policy]}


@contextmanager
def cluster(log_folder):
    nodes = [audited_control_plane(), *[{"role": "worker"}] * 3]
    config = yaml.dump({"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": nodes})
    with tempfile.TemporaryDirectory() as folder:
        written = Path(folder, "kind.kubeconfig")
        target = ["--name", NAME, "--kubeconfig", written]
        run("kind", "delete", "cluster", *target)  # what a crash left behind
        try:
            run("kind", "create", "cluster", *target, f"--image={NODE_IMAGE}", "--config=-", input=config)
            load_images()
            made = describe(with_key_files(written), log_folder)
            shorten_dns_ttl(made.kube.within("kube-system"))
            yield made
        finally:
            run("kind", "export", "logs", "--name", NAME, log_folder, check=False)
            run("kind", "delete", "cluster", *target)


def describe(kubeconfig, log_folder):
    workers = sorted(
        node for node in run("kind", "get", "nodes", "--name", NAME).stdout.split() if "worker" in node
    )
    signal = ["sh", "-c", 'kill -s "$0" $(pidof kube-apiserver)']
    return Cluster(
        kubeconfig=os.fspath(kubeconfig),
        log_folder=os.fspath(log_folder),
        signal_apiserver=["docker", "exec", f"{NAME}-control-plane", *signal],
        node_shells={node: ["docker", "exec", node] for node in workers},
        read_audit_log=["docker", "exec", f"{NAME}-control-plane", "cat", f"{AUDIT_FOLDER}/log"],
        image=IMAGE,
        prometheus_image="prom/prometheus:v2.34.0",
    )


def with_key_files(kubeconfig):
    """kind writes the keys into its kubeconfig, and requests takes them only as files."""
    config = yaml.safe_load(kubeconfig.read_text())
    entries = config["clusters"][0]["cluster"] | config["users"][0]["user"]
    files = [
        kubeconfig.with_name(name) for name in ("certificate-authority", "client-certificate", "client-key")
    ]
    for file in files:
        file.write_bytes(base64.b64decode(entries[f"{file.name}-data"]))
    path = kubeconfig.with_name("admin.kubeconfig")
    return write_kubeconfig(path, entries["server"], files[0], KeyPair(*files[1:]).as_user())


def shorten_dns_ttl(kube):
    corefile = kube.get("ConfigMap", "coredns")["data"]["Corefile"]
    for old, new in SHORT_TTL.items():
        corefile = corefile.replace(old, new)
    kube.patch("ConfigMap", "coredns", {"data": {"Corefile": corefile}})
    kube.kubectl("rollout", "restart", "deployment/coredns")
    kube.kubectl("rollout", "status", "deployment/coredns")
