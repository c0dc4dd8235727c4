import pickle
import socket
import struct
import threading

from rl_entry.platform.channel import POLL_SECONDS, Channel


def test_a_receiver_without_a_time_limit_outwaits_a_pause_within_a_message():
    ours, theirs = socket.socketpair()
    content = pickle.dumps("whole")
    with ours, theirs:
        theirs.sendall(struct.pack("!Q", len(content)) + content[:3])
        threading.Timer(4 * POLL_SECONDS, theirs.sendall, [content[3:]]).start()

        assert Channel(ours).receive() == "whole"
