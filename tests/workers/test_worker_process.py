import socket
import subprocess
import sys

from rl_entry.platform.channel import Channel
from rl_entry.platform.worker_process import Abandoned

ABANDONED_AT_ONCE = """
import os, signal, sys
from rl_entry.platform import worker_process

os.setsid = lambda: signal.raise_signal(worker_process.ABANDON)
worker_process.serve(int(sys.argv[1]), os.dup(1), os.dup(2))
"""


def test_a_worker_that_is_abandoned_as_it_starts_answers_and_prints_no_traceback():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [sys.executable, "-c", ABANDONED_AT_ONCE, str(theirs.fileno())]
        ended = subprocess.run(command, pass_fds=[theirs.fileno()], capture_output=True, timeout=60)
        assert (ended.returncode, ended.stderr) == (0, b"")
        assert isinstance(Channel(ours).receive(1), Abandoned)
