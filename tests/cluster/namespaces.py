"""A cluster made of this host's processes, for hosts without a Docker engine.

The harness runs again as process 1 of new process and mount namespaces, and makes the networks in there.
However it ends, the kernel then ends every daemon and pod, and drops every mount and network.
"""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tests.cluster import audit, buildah, cgroups, image_store, record
from tests.cluster.control_plane import ControlPlane
from tests.cluster.daemons import tied_to_parent
from tests.cluster.errors import ClusterError
from tests.cluster.kube import is_ready
from tests.cluster.nodes import BRIDGE_ADDRESS, Node, make_bridge
from tests.cluster.programs import CACHE, SCRATCH, flags, installed, program, run

CLONE_NEWNET = 0x40000000
NODE_COUNT = 3
INSIDE = "TRIMTAB_TEST_CLUSTER_INSIDE"
PID_FILE = CACHE / "unshare.pid"


def obstacle():
    """Why this host cannot run the cluster, if it cannot."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "it takes root on Linux"
    if not all(Path("/sys/fs/cgroup", name, "cgroup.procs").exists() for name in ("memory", "unified")):
        return "it takes hybrid cgroup v1"
    if run("unshare", "--net", "--mount", "--pid", "--fork", "true", check=False).returncode:
        return "this process may not make namespaces"
    if not (installed("apt-get") or installed("containerd")):
        return "it takes Debian's packages"
    return None


def isolate(supervise):
    """Calls `supervise` in a second run of this command, which is process 1 of the new namespaces."""
    if os.environ.pop(INSIDE, None) and os.getpid() == 1:
        return supervise()
    unshare = [program("unshare"), "--mount", "--pid", "--kill-child", "--mount-proc"]
    command = tied_to_parent([*unshare, sys.executable, *sys.orig_argv[1:]])
    with record.sole_owner() as lock, cgroups.removed_afterwards(lock):
        process = subprocess.Popen(command, env=os.environ | {INSIDE: "1"})
        try:
            PID_FILE.write_text(str(process.pid))
            return process.wait()
        finally:
            process.kill()


def enter(pid):
    """The command that joins the mounts and processes that `unshare`, running as `pid`, has made."""
    return ["nsenter", f"--mount=/proc/{pid}/ns/mnt", f"--pid=/proc/{pid}/ns/pid_for_children"]


def entrance(*, network=True):
    """The words to put before a command to run it in the cluster that is up."""
    last = ["nsenter", "--target=1", "--net"] if network else []
    return [*enter(PID_FILE.read_text()), "env", f"--chdir={Path.cwd()}", *last]


def libc(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise ClusterError(f"{function} failed: {os.strerror(ctypes.get_errno())}")


def join_network():
    with Path("/proc/1/ns/net").open() as namespace:
        libc("setns", namespace.fileno(), CLONE_NEWNET)


def hide_host_folders():
    """`ip netns` writes under /run, and buildah under /var/lib whatever its options say."""
    SCRATCH.mkdir(exist_ok=True)
    for folder in (SCRATCH, "/run", "/var/lib"):
        run("mount", "-n", "-t", "tmpfs", "tmpfs", folder)


def load_images(cluster):
    buildah.build_images()
    archive = image_store.archive_of_new_blobs()
    for node in cluster.nodes:
        cluster.on_node(node, "ctr", "--namespace=k8s.io", "images", "import", archive)


@contextmanager
def cluster(log_folder):
    hide_host_folders()
    with ThreadPoolExecutor() as pool:
        # The thread starts here and so keeps the host's network, which pip needs.
        images = pool.submit(lambda: (buildah.build_images(), image_store.update(log_folder)))
        libc("unshare", CLONE_NEWNET)
        make_bridge()
        folder = SCRATCH / "control-plane"
        audit_log = log_folder / "audit.log"
        settings = {"kube-apiserver": flags(audit_policy_file=audit.POLICY, audit_log_path=audit_log)}
        with ControlPlane(
            folder, address=BRIDGE_ADDRESS, log_folder=log_folder, crds=False, settings=settings
        ) as control_plane:
            start_scheduler(control_plane)
            start_dns(control_plane)
            images.result()
            yield replace(
                control_plane.cluster,
                node_shells=start_nodes(control_plane),
                read_audit_log=["cat", os.fspath(audit_log)],
                image=buildah.TRIMTAB,
                prometheus_image=buildah.PROMETHEUS,
            )


def start_scheduler(control_plane):
    kubeconfig = control_plane.kubeconfig_for("scheduler", "/CN=system:kube-scheduler")
    options = flags(kubeconfig=kubeconfig, leader_elect="false", secure_port=0)
    control_plane.daemons.start("kube-scheduler", "kube-scheduler", *options)


def start_dns(control_plane):
    corefile = SCRATCH / "Corefile"
    corefile.write_text(
        f"""
        .:53 {{
            bind {BRIDGE_ADDRESS}
            kubernetes cluster.local in-addr.arpa {{
                kubeconfig {control_plane.kubeconfig} test
                ttl 1
            }}
        }}
        """
    )
    control_plane.daemons.start("coredns", "coredns", "-conf", corefile)


def start_nodes(control_plane):
    nodes = [Node(number) for number in range(1, NODE_COUNT + 1)]
    for node in nodes:
        node.connect(nodes)
        node.start(control_plane)
    control_plane.daemons.wait_until(
        lambda: sum(map(is_ready, control_plane.kube.list("Node"))) == NODE_COUNT, "the nodes to be ready"
    )
    pids = {node.name: control_plane.daemons.processes[node.name].pid for node in nodes}
    return {name: [*enter(pid), f"--net=/proc/{pid}/ns/net"] for name, pid in pids.items()}
