"""What needs a process of its own: importing inside the block, logical devices and clusters."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("real_tf")
PROGRAM = Path(__file__).with_name("spread_out.py")


def start(*arguments):
    command = [sys.executable, PROGRAM, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def verdicts(*processes):
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def free_addresses():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]


def test_a_mirrored_replica_is_named_with_tensorflow_imported_inside_the_block():
    ((first, *_),) = verdicts(start("mirrored"))
    assert first[:3] == ["Placeholder", 2, "replica 1"]


def test_a_worker_of_a_session_cluster_is_named():
    addresses = free_addresses()
    server = start("server", *addresses)
    try:
        ((first, *_),) = verdicts(start("client", *addresses))
    finally:
        server.kill()
        server.communicate()
    assert first[:3] == ["Placeholder", 2, "worker 1"]


def test_each_mirrored_worker_tells_where_the_fault_began():
    addresses = free_addresses()
    innocent, guilty = verdicts(*(start("worker", index, *addresses) for index in (0, 1)))
    assert guilty[0][:3] == ["Placeholder", 2, "worker 1"]
    assert innocent[0][1] == 2
    assert "came from another" in innocent[0][3]


@pytest.mark.parametrize("folder", ["faults_tf2", pytest.param("faults", marks=pytest.mark.sweep)])
def test_shared_verdicts(shared, folder):
    command = [sys.executable, shared / "accept" / "faults.py", "tensorflow", shared / folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
