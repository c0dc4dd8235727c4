"""A worker starts clean, answers or fails within its deadline, and ends as a program does."""

import gzip
import os
import signal
import sys
import time
from functools import partial

import psutil
import pytest

from interpreter import Interpreter
from rl_entry.core.errors import EnvironmentCrash, TooSlow
from rl_entry.core.notices import notices_sent_to
from rl_entry.platform import code_snapshot, fork_server
from rl_entry.platform.worker import Worker


def run(worker, source, payload=None, limit=60):
    return worker.call("run", source, payload, limit=limit, doing="running it")


@pytest.fixture
def worker():
    with Worker(Interpreter) as worker:
        yield worker


def test_it_has_nothing_that_this_process_has_loaded(worker):
    loaded = run(worker, "import sys; result = list(sys.modules)")
    assert "pytest" in sys.modules
    assert not {"pytest", "torch", "ray", "boto3"} & set(loaded)


def test_it_has_the_variables_and_directory_of_the_moment_it_was_made(
    tmp_path, monkeypatch, request
):
    fork_server.start()
    monkeypatch.setenv("LICENCE", "late")
    monkeypatch.chdir(tmp_path)
    worker = request.getfixturevalue("worker")
    assert run(worker, "import os; result = os.environ['LICENCE'], os.getcwd()") == (
        "late",
        str(tmp_path),
    )


@pytest.mark.parametrize(
    "thread", ["pass", "threading.Thread(target=time.sleep, args=[999]).start()"]
)
def test_it_flushes_files_and_runs_atexit_even_beside_a_thread_without_end(
    worker, tmp_path, thread
):
    source = f"""
import atexit, os, threading, time
os.chdir({str(tmp_path)!r})
cycle = [open("log", "w")]
cycle.append(cycle)
cycle[0].write("a line")
atexit.register(lambda: cycle[0].write(", and the hook's"))
{thread}
"""
    with notices_sent_to((notices := []).append), worker:
        run(worker, source)
    assert (tmp_path / "log").read_text() == "a line, and the hook's" and not notices


def test_it_closes_what_a_module_holds(worker, tmp_path):
    with worker:
        run(
            worker, f"import gzip; log = gzip.open({str(tmp_path / 'log')!r}, 'w'); log.write(b'a')"
        )
    assert gzip.decompress((tmp_path / "log").read_bytes()) == b"a"


def test_a_large_message_to_a_killed_worker_does_not_wait_for_its_simulator(worker):
    simulator = run(worker, "import os, time\nif not (result := os.fork()): time.sleep(999)")
    os.kill(worker.pid, signal.SIGKILL)
    with pytest.raises(EnvironmentCrash, match="SIGKILL"):
        run(worker, "", bytes(2**24), limit=999)
    assert not psutil.pid_exists(simulator) or psutil.Process(simulator).status() == "zombie"


def test_a_large_message_to_a_frozen_worker_has_a_deadline(worker):
    run(worker, "")
    os.kill(worker.pid, signal.SIGSTOP)
    with pytest.raises(TooSlow, match=r"running it took longer than 0\.2 s"):
        run(worker, "", bytes(2**24), limit=0.2)


def test_half_an_answer_has_a_deadline(worker):
    source = "import os, signal, threading; result = bytes(2**24)\n"
    source += "threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGSTOP]).start()"
    worker.send("run", source, limit=2, doing="running it")
    while psutil.Process(worker.pid).status() != "stopped":
        time.sleep(0.01)
    with pytest.raises(TooSlow):
        worker.wait()


def test_a_killed_server_is_replaced(worker):
    run(worker, "")
    server = fork_server.start().process
    server.kill(), server.wait()
    with pytest.raises(EnvironmentCrash, match="SIGKILL"):
        run(worker, "import time; time.sleep(999)")
    with Worker(partial(dict, answer=42)) as another:
        assert another.call("get", "answer", limit=60, doing="asking") == 42


def test_its_notices_reach_the_job(worker):
    with notices_sent_to((notices := []).append):
        run(worker, "from rl_entry.core.notices import notice; notice('the valve sticks')")
    assert notices == ["the valve sticks"]


def test_it_imports_files_as_they_were_when_the_job_began(tmp_path, monkeypatch, request):
    (tmp_path / "plant").mkdir()
    files = [
        tmp_path / name
        for name in ("edited.py", "deleted.py", "plant/__init__.py", "plant/pump.py")
    ]
    for file in files:
        file.write_text("VERSION = 1")
    monkeypatch.syspath_prepend(tmp_path)
    code_snapshot.current().with_folders([tmp_path]).share()
    files[0].write_text("VERSION = ("), files[1].unlink(), files[3].write_text("VERSION = 2")
    source = "import edited, deleted, plant.pump as pump\n"
    source += "result = edited.VERSION, deleted.VERSION, pump.VERSION, edited.__file__"
    assert run(request.getfixturevalue("worker"), source) == (1, 1, 1, str(files[0]))


def test_a_fault_in_code_that_is_sent_by_value_is_placed_at_its_line(worker, tmp_path):
    script, names = tmp_path / "script.py", {"__name__": "__main__"}
    script.write_text("class Hook:\n    def act(self):\n        return 1 / 0\n")
    exec(compile(script.read_text(), str(script), "exec"), names)
    pickled = code_snapshot.current().dumps(names["Hook"]())
    script.unlink()  # a notebook's cell is in no file
    source = (
        "import pickle\nfrom rl_entry.core.tracebacks import where_raised\n"
        f"try:\n    pickle.loads({pickled!r}).act()\n"
        "except ZeroDivisionError as error:\n    result = where_raised(error)\n"
    )
    assert run(worker, source) == f" at {script}:3, in act: `return 1 / 0`"
