import pickle
import socket
import struct
import threading

import numpy as np

from rl_entry.platform.channel import PENDING, POLL_SECONDS, Channel


def test_a_receiver_without_a_time_limit_outwaits_a_pause_within_a_message():
    ours, theirs = socket.socketpair()
    content = pickle.dumps("whole")
    with ours, theirs:
        theirs.sendall(struct.pack("!Q", len(content)) + content[:3])
        threading.Timer(4 * POLL_SECONDS, theirs.sendall, [content[3:]]).start()

        assert Channel(ours).receive() == "whole"


def test_many_messages_of_arrays_arrive_whole_and_in_order():
    arrays = [
        np.zeros((0, 3)),
        np.array(1.5, np.float32),
        np.arange(6).reshape(2, 3).T,
        np.arange(3, dtype=">i4"),
        np.array([True, False]),
        np.array(["text", None]),
        np.arange(2**21),  # more than the socket takes
    ]
    messages = arrays + arrays[:-1] * 30
    ours, theirs = socket.socketpair()
    with ours, theirs:
        writer, reader, received = Channel(ours), Channel(theirs), []
        writer.post(*messages)
        while len(received) < len(messages):
            writer.feed()
            if (message := reader.receive(0)) is not PENDING:
                received.append(message)
    for sent, found in zip(messages, received, strict=True):
        np.testing.assert_array_equal(found, sent, strict=True)
        assert found.flags.writeable
