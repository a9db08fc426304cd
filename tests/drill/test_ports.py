"""A port must stay free from when it is handed out until its server binds it."""

import socket
import subprocess
import sys

from rillfold.drill.processes import LOOPBACK, free_port


def test_neither_another_process_nor_the_system_hands_out_our_ports():
    program = "from rillfold.drill.processes import *; print(*(free_port() for _ in range(2000)))"
    ours = {free_port() for _ in range(1000)}
    theirs = set(map(int, subprocess.check_output([sys.executable, "-c", program]).split()))
    assert len(ours | theirs) == 3000
    for _ in range(200):
        with socket.create_server((LOOPBACK, 0)) as anywhere:
            assert anywhere.getsockname()[1] not in ours
