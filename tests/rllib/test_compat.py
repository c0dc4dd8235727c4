"""Each fails when Ray changes what `compat` relies on. test_isolation.py shows why."""

import inspect

import pytest
import ray

from rl_entry.rllib import compat
from support.plans import trained

pytestmark = pytest.mark.slow


def test_local_training_starts_no_ray_and_makes_no_results_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RL_ENTRY_SCRATCH", str(tmp_path))
    assert trained().algorithm.logdir == str(tmp_path)
    assert not ray.is_initialized()


def test_ray_takes_loopback_for_its_address():
    compat.stay_on_loopback()
    assert "if not ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(
        ray.util.get_node_ip_address
    )
    assert ray.util.get_node_ip_address() in ("127.0.0.1", "::1")


def test_ray_sets_its_signal_handler_through_the_function_that_we_replace():
    source = inspect.getsource(ray.init) + inspect.getsource(ray._private.node)
    assert source.count("ray._private.utils.set_sigterm_handler(") == 2
    assert "signal.signal(" not in source
    assert "RAY_DISABLE_FAILURE_SIGNAL_HANDLER" in inspect.getsource(ray._private.ray_constants)


def test_ray_init_takes_the_address_to_listen_on():
    (argument,) = compat.listening_on("10.0.0.1")
    assert f'"{argument}"' in inspect.getsource(ray.init)


@pytest.mark.parametrize("call", [lambda: ray.put(1), ray.get_runtime_context, ray.get_gpu_ids])
def test_nothing_starts_ray_unasked(call):
    with pytest.raises(RuntimeError, match="would have started it"):
        call()
    assert not ray.is_initialized()
