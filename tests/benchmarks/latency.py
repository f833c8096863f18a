"""A run between two hosts of Linux namespaces, with and without a delay on their link.

Many kernels lack netem, so each host has a process that holds its packets back:
python -m tests.benchmarks.latency SOCKET SECONDS. It relays them with no delay too, so that its own
cost is in both figures.
"""

import fcntl
import json
import os
import queue
import socket
import struct
import sys
import threading
import time
from contextlib import closing

from tests.benchmarks import tables
from tests.benchmarks.measure import CLASSIC, heading, row, train
from tests.drills.hosts import Network

DELAYS = (0, 0.001)  # each way
TREES = 6  # So few that the table is not copied to every worker, as a large one never is.
DEVICE = "slow0"
ADDRESSES = ("198.51.100.1", "198.51.100.2")
PACKET_BYTES = 65_000
TUNSETIFF = 0x400454CA
IFF_TUN_WITHOUT_HEADER = 0x1001
WAIT = "import sys, distributed; distributed.Client(sys.argv[1], timeout=120).wait_for_workers(2)"
# Prints the milliseconds in which a closed port refuses a connection, which is one round trip.
ROUND_TRIP = """
import socket, statistics, sys, time
def refused():
    start = time.perf_counter()
    socket.socket().connect_ex((sys.argv[1], 9))
    return 1000 * (time.perf_counter() - start)
print(statistics.median(refused() for _ in range(50)))
"""


def traffic_delayed(scratch, scale):
    heading(
        f"{TREES} trees on two hosts, each with a worker of 1 GB",
        *("Rows", "`local_rows`", "Delay, ms", "Round trip, ms", "Seconds", "Of it, growth"),
        "Moved, MB",
    )
    count = int(2e6 * scale)
    data = tables.synthetic(scratch, "dense", count)
    for delay in DELAYS:
        with closing(Network()) as network:
            near, _ = hosts = _linked_hosts(network, scratch, delay)
            flags = (*CLASSIC, "--scheduler", _start_cluster(hosts), "--n-estimators", TREES)
            python = near.entering(sys.executable)
            round_trip = float(near.run(sys.executable, "-c", ROUND_TRIP, ADDRESSES[1]).stdout)
            # The workers load their kernels in a run that is not counted.
            small = tables.synthetic(scratch, "dense", 5000)
            train(small, scratch / "run", *flags, "--local-rows", 1000, python=python)
            for local_rows in (None, 10_000):
                layout = ("--local-rows", local_rows) if local_rows else ()
                before = _moved(near)
                result, summary = train(data, scratch / "run", *flags, *layout, python=python)
                row(
                    f"{count:,}",
                    f"{local_rows:,}" if local_rows else "default",
                    f"{1000 * delay:g}",
                    f"{round_trip:.1f}",
                    f"{result.seconds:.1f}",
                    f"{summary['seconds']['grow']:.1f}",
                    f"{_moved(near) - before:.0f}",
                )


def _linked_hosts(network, scratch, delay):
    hosts = []
    for address, end in zip(ADDRESSES, socket.socketpair(type=socket.SOCK_SEQPACKET), strict=True):
        host = network.add({scratch / "disk": "1m"})
        host.shell(
            f"ip tuntap add dev {DEVICE} mode tun\n"
            f"ip address add {address}/24 dev {DEVICE}\n"
            f"ip link set dev {DEVICE} mtu {PACKET_BYTES} up"
        )
        with end:
            host.start(sys.executable, "-m", __name__, end.fileno(), delay, pass_fds=[end.fileno()])
        hosts.append(host)
    return hosts


def _start_cluster(hosts):
    """Returns the address of the scheduler, which is on the first host."""
    scheduler = f"tcp://{ADDRESSES[0]}:8786"
    dask = ("env", "DASK_LOGGING__DISTRIBUTED=error", sys.executable, "-m", "dask")
    hosts[0].start(*dask, "scheduler", "--host", ADDRESSES[0], "--no-dashboard")
    for host, address in zip(hosts, ADDRESSES, strict=True):
        flags = ("--nthreads=1", "--memory-limit=1GB", "--no-nanny", "--no-dashboard")
        host.start(*dask, "worker", scheduler, "--host", address, *flags)
    hosts[0].run(sys.executable, "-c", WAIT, scheduler).check_returncode()
    return scheduler


def _moved(host):
    """Megabytes that have crossed the link, in both directions."""
    (link,) = json.loads(host.shell(f"ip -json -statistics link show dev {DEVICE}"))
    return sum(link["stats64"][way]["bytes"] for way in ("rx", "tx")) / 1e6


def relay(other_end, delay):
    """Send this host's packets to the other's relay after the delay, and take in those of that."""
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), IFF_TUN_WITHOUT_HEADER))
    waiting = queue.SimpleQueue()

    def hold():
        while True:
            packet = os.read(device, PACKET_BYTES)
            waiting.put((time.monotonic() + delay, packet))

    def send():
        while True:
            due, packet = waiting.get()
            if due > time.monotonic():
                time.sleep(max(0, due - time.monotonic()))
            os.write(other_end, packet)

    for work in (hold, send):
        threading.Thread(target=work, daemon=True).start()
    while packet := os.read(other_end, PACKET_BYTES):
        os.write(device, packet)


if __name__ == "__main__":
    relay(int(sys.argv[1]), float(sys.argv[2]))
