import http.client
import io
import json
import os
import re
import signal
import socket

import numpy as np
import psutil
import pytest

from rl_entry import load_policy
from support.jobs import wait_until

pytestmark = pytest.mark.slow

JSON, LINES, CSV = "application/json", "application/jsonlines", "text/csv"
NPY = "application/x-npy"
LIMIT = 6 * 2**20
ROWS = np.random.default_rng(0).uniform(-1, 1, (60, 2)).tolist()
NESTED = [{"flags": [i % 3, [i % 2, 1]], "position": row} for i, row in enumerate(ROWS[:4])]


class Server:
    def __init__(self, job, arguments=("--port", 0), **options):
        self.process = job.command("serve", "--root", job.root, *arguments, **options)
        self.process.wait_for("Serving")
        self.port = int(re.search(r"http://[\d.]+:(\d+)", self.process.output)[1])
        self.policy = load_policy(job.model)

    def send(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return (
                response.status,
                response.getheader("Content-Type"),
                response.read().decode("latin-1"),
            )
        finally:
            connection.close()

    def post(self, body, content_type=JSON, **headers):
        body = json.dumps(body) if isinstance(body, dict | list) else body
        body = body.encode() if isinstance(body, str) else body
        headers |= {"Content-Type": content_type} if content_type else {}
        return self.send("POST", "/invocations", body, headers)

    def answer(self, *arguments, **headers):
        status, _, text = self.post(*arguments, **headers)
        assert status == 200, text
        return text


@pytest.fixture(scope="module")
def serving(trained):
    servers = {}

    def server_of(name):
        if name not in servers:
            servers[name] = Server(trained(name))
        return servers[name]

    yield server_of
    for server in servers.values():
        server.process.kill()
        assert "Traceback" not in server.process.output


def lines_of(values):
    return "".join(f"{json.dumps(value)}\n" for value in values)


def npy_of(values):
    stream = io.BytesIO()
    np.save(stream, np.asarray(values))
    return stream.getvalue()


def test_the_sdks_default_serializers_get_the_actions_of_load_policy(serving):
    from sagemaker.core.deserializers import NumpyDeserializer
    from sagemaker.core.serializers import NumpySerializer

    def predict(server, data):
        serializer, deserializer = NumpySerializer(), NumpyDeserializer()
        headers = {"Accept": ", ".join(deserializer.ACCEPT)}
        _, kind, text = server.post(serializer.serialize(data), serializer.CONTENT_TYPE, **headers)
        return deserializer.deserialize(io.BytesIO(text.encode("latin-1")), kind)

    server = serving("canvas")
    for rows in (ROWS, np.asfortranarray(ROWS), np.array(ROWS, ">f4")):
        np.testing.assert_array_equal(predict(server, rows), server.policy(ROWS), strict=True)
    assert predict(server, ROWS[0]).tolist() == server.policy(ROWS[0])
    server = serving("nested")
    flat = [[o["flags"][0], *o["flags"][1], *o["position"]] for o in NESTED]
    np.testing.assert_array_equal(predict(server, flat), server.policy(NESTED), strict=True)


def test_the_contracts_routes_answer(serving):
    server = serving("canvas")
    assert server.send("GET", "/ping")[0] == 200
    assert json.loads(server.send("GET", "/execution-parameters")[2]) == {
        "MaxConcurrentTransforms": 1,
        "BatchStrategy": "MULTI_RECORD",
        "MaxPayloadInMB": 6,
    }
    assert server.send("GET", "/invocations")[0] == 405


def test_every_format_gives_the_actions_of_load_policy(serving):
    server = serving("canvas")
    actions = server.policy(ROWS).tolist()
    assert set(actions) == {0, 1}
    table = "".join(f"{x},{y}\n" for x, y in ROWS)
    assert server.post({"observations": ROWS}) == (200, JSON, json.dumps({"actions": actions}))
    assert server.post(lines_of(ROWS), LINES) == (200, LINES, lines_of(actions))
    assert server.post(table, CSV, Accept="*/*") == (200, CSV, lines_of(actions))
    assert json.loads(server.answer(table, CSV, Accept=JSON)) == {"actions": actions}
    assert server.answer({"observations": ROWS}, Accept=f"text/html, {CSV}") == lines_of(actions)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1,-1\r\n-1,1\r\n",
        "1,-1\n-1,1",
        '"1","-1"\n\n-1.0, 1e0\n\n',
        "1,-1\r-1,1\r",
        "\ufeffobs_0;obs_1\r\n1,0;-1\r\n;\r\n-1;1,00\r\n",
    ],
)
def test_csv_is_read_as_people_save_it(serving, text):
    server = serving("canvas")
    expected = lines_of(server.policy([[1, -1], [-1, 1]]).tolist())
    assert server.answer(text, "Text/CSV; charset=utf-8") == expected


def test_the_content_type_can_say_whether_there_is_a_header(serving):
    server = serving("canvas")
    actions = server.policy([[0, 1], [1, -1]]).tolist()
    assert server.answer("0,1\n1,-1\n", f"{CSV}; header=absent") == lines_of(actions)
    assert server.answer("0,1\n1,-1\n", f"{CSV}; Header=present") == lines_of(actions[1:])


def test_dict_and_tuple_observations_come_in_every_format(serving):
    server = serving("nested")
    actions = server.policy(NESTED).tolist()
    assert json.loads(server.answer({"observations": NESTED})) == {"actions": actions}
    assert server.answer(lines_of(NESTED), LINES) == lines_of(actions)
    flat = ([o["flags"][0], *o["flags"][1], *o["position"]] for o in NESTED)
    table = server.answer("\n".join(",".join(map(str, row)) for row in flat), CSV)
    assert [list(map(float, row.split(","))) for row in table.splitlines()] == actions


def test_each_format_can_name_a_policy(serving):
    server, rows = serving("pair"), np.random.default_rng(0).normal(size=(50, 4)).tolist()
    actions = {name: server.policy(rows, name).tolist() for name in ("policy1", "policy2")}
    assert actions["policy1"] != actions["policy2"]
    requests = [{"observations": rows, "policy": name} for name in actions]
    answers = [{"actions": own} for own in actions.values()]
    assert [json.loads(server.answer(request)) for request in requests] == answers
    assert server.answer(lines_of(requests), LINES) == lines_of(answers)
    table = "\n".join(",".join(map(str, row)) for row in rows)
    assert server.answer(table, f"{CSV}; policy=policy2") == lines_of(actions["policy2"])


def test_a_long_batch_keeps_its_order(serving):
    server, rows = serving("canvas"), ROWS * 150
    assert server.answer(lines_of(rows), LINES) == lines_of(server.policy(ROWS).tolist() * 150)
    assert "row 9001: " in server.post(lines_of([*rows, [0]]), LINES)[2]


@pytest.mark.parametrize(
    ("name", "body", "content_type", "status", "cause"),
    [
        ("canvas", {"observations": [[0, 0, 0]]}, JSON, 400, "shape [3], not [2]"),
        ("canvas", {"observations": [0, 0]}, JSON, 400, "shape [], not [2]"),
        ("canvas", {"observations": [[0, 0], [0]]}, JSON, 400, "row 2: observation has shape [1]"),
        ("canvas", '{"observations": [[0, NaN]]}', JSON, 400, "NaN"),
        ("canvas", {"observations": [[0, 1e300]]}, JSON, 400, "infinity"),
        ("canvas", {"observations": [[0, None]]}, JSON, 400, "other than numbers"),
        ("canvas", {"observations": [["0", "1"]]}, JSON, 400, "other than numbers"),
        ("canvas", {"observations": []}, JSON, 400, "empty"),
        ("canvas", {"observations": [[0, 0]], "polcy": "a"}, JSON, 400, "unknown key polcy"),
        ("canvas", {"observations": [[0, 0]], "policy": "a"}, JSON, 400, "unknown policy a"),
        ("canvas", {"observations": [[0, 0]], "policy": [1]}, JSON, 400, '"policy" must be'),
        ("canvas", {"inputs": {"observations": [[0, 0]]}}, JSON, 400, "must have the form"),
        ("canvas", [[0, 0]], JSON, 400, "must have the form"),
        ("canvas", "{", JSON, 400, "not valid JSON"),
        pytest.param("canvas", "[" * 99_999, JSON, 400, "not valid JSON", id="deep"),
        ("canvas", "", JSON, 400, "empty"),
        ("canvas", b"\xff\xfe1", CSV, 400, "not UTF-8"),
        ("canvas", "[0, 0]\n[0,\n", LINES, 400, "line 2 is not valid JSON"),
        ("canvas", '{"observations": [[0, 0]]}\n[0, 0]', LINES, 400, "line 2: a request must"),
        ("canvas", "obs0,obs1\n0,up\n", CSV, 400, "row 2, column obs1: up is not a number"),
        ("canvas", "x,y\n0,0\n", CSV, 400, "does not assume that the values are in order"),
        ("canvas", "0,1\n0,0\n", CSV, 400, "`text/csv; header=present` or `header=absent`"),
        ("canvas", "0,0", f"{CSV}; header=yes", 415, "must be present or absent"),
        ("canvas", "0,0\n0,0,0\n", CSV, 400, "row 2: it has 3 columns"),
        ("canvas", "0,nan\n", CSV, 400, "NaN"),
        ("canvas", "0,0", "image/png", 415, "unknown content type image/png"),
        ("canvas", "0,0", NPY, 400, "not a .npy array"),
        pytest.param("canvas", npy_of([{"a": 1}]), NPY, 400, "pickles are never", id="pickle"),
        pytest.param("canvas", npy_of([[0, 0, 0]]), NPY, 400, "shape [1, 3], but", id="wide"),
        pytest.param("canvas", npy_of(ROWS)[:-8], NPY, 400, "length does not fit", id="cut"),
        pytest.param("canvas", npy_of([[0, 0], [0, np.nan]]), NPY, 400, "row 2: ", id="nan"),
        ("canvas", "0,0", None, 415, "unknown content type (none)"),
        ("pair", {"observations": [[0] * 4]}, JSON, 400, "name one of policy1, policy2"),
        ("nested", {"observations": [{"position": [0, 0]}]}, JSON, 400, "flags.0 is missing"),
        ("nested", "7,0,0,0,0", CSV, 400, "whole numbers from [0] to [2]"),
    ],
)
def test_a_bad_request_is_told_why_and_the_server_stays_up(
    serving, name, body, content_type, status, cause
):
    server = serving(name)
    answered, _, text = server.post(body, content_type)
    assert answered == status
    assert cause in json.loads(text)["error"]
    assert server.send("GET", "/ping")[0] == 200


def test_an_answer_in_an_unknown_format_is_refused(serving):
    status, _, text = serving("canvas").post("0,0", CSV, Accept="image/png")
    assert status == 406
    assert "image/png" in text


def test_the_body_limit_is_exact_and_holds_without_a_length(serving):
    server, body = serving("canvas"), b'{"observations": [[0, 0]]}'.ljust(LIMIT)
    assert server.post(body)[0] == 200
    for too_large in (body + b" ", iter([body, b" "])):
        status, _, text = server.post(too_large)
        assert status == 413
        assert "6,291,456 bytes" in text
    assert server.post(None, **{"Content-Length": str(10**12)})[0] == 413


def test_a_client_that_leaves_midway_harms_nothing(serving):
    server = serving("canvas")
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(request_head(100) + b"0,")
    assert server.post("0,0", CSV)[0] == 200


def request_head(length, *more):
    lines = ["POST /invocations HTTP/1.1", "Host: a", f"Content-Type: {CSV}", *more]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def listening(server):
    connections = psutil.Process(server.process.pid).net_connections()
    return [own.laddr.ip for own in connections if own.status == psutil.CONN_LISTEN]


def test_the_installed_command_is_light_stays_on_loopback_and_ends_on_sigterm(trained, tmp_path):
    environment = {
        "PYTHONPROFILEIMPORTTIME": "1",
        "HOME": str(tmp_path),
        "SAGEMAKER_BIND_TO_PORT": "0",
        "SAGEMAKER_MAX_PAYLOAD_IN_MB": "9",
        "RL_ENTRY_IN_CONTAINER": "",
    }
    server = Server(trained("canvas"), (), cold=True, environment=environment)
    assert server.port != 8080
    assert listening(server) == ["127.0.0.1"]
    assert server.post(b'{"observations": [[0, 0]]}'.ljust(LIMIT + 1))[0] == 200
    os.kill(server.process.pid, signal.SIGTERM)
    assert server.process.wait().status == 0
    imported = set(re.findall(r"^import time:.*\| +(\w+)", server.process.output, re.MULTILINE))
    assert {"aiohttp", "onnxruntime"} <= imported
    assert not {"ray", "torch", "gymnasium"} & imported
    assert list(tmp_path.iterdir()) == []


def test_sigterm_lets_a_request_in_hand_finish(trained):
    server, body = Server(trained("canvas")), b"0,0\n" * 200_000
    process = psutil.Process(server.process.pid)
    threads = process.num_threads()
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(request_head(len(body)) + body)
        wait_until(lambda: process.num_threads() > threads, "the work to begin")
        os.kill(server.process.pid, signal.SIGTERM)
        response = http.client.HTTPResponse(client)
        response.begin()
        assert len(response.read().splitlines()) == 200_000
    assert server.process.wait().status == 0


@pytest.mark.parametrize("sent_first", [20, -4], ids=["in its headers", "in its body"])
def test_sigterm_lets_a_request_that_is_arriving_finish(trained, sent_first):
    server, request = Server(trained("canvas")), request_head(8) + b"1,0\n1,0\n"
    address = ("127.0.0.1", server.port)
    with socket.create_connection(address) as client, socket.create_connection(address):
        client.sendall(request[:sent_first])
        assert server.send("GET", "/ping")[0] == 200  # so the earlier bytes have been read
        os.kill(server.process.pid, signal.SIGTERM)
        wait_until(lambda: not listening(server), "the server to stop listening")
        client.sendall(request[sent_first:])
        response = http.client.HTTPResponse(client)
        response.begin()
        assert response.read().decode() == lines_of([server.policy([1, 0])] * 2)
        assert server.process.wait().status == 0


def test_a_missing_or_damaged_model_or_a_taken_port_fails_at_start(new_job, model, serving):
    def refusal(*arguments):
        process = new_job().command("serve", *arguments).wait()
        assert process.status == 2
        assert "Traceback" not in process.output
        return process.output

    assert "--root" in refusal("--port", 0)
    assert "does not exist" in refusal("--root", model / "nowhere", "--port", 0)
    assert "the folder that holds `model`" in refusal("--root", model, "--port", 0)
    assert "already in use" in refusal("--root", model.parent, "--port", serving("canvas").port)
    (model / "policy.onnx").write_bytes(b"junk")
    assert "damaged" in refusal("--root", model.parent, "--port", 0)
