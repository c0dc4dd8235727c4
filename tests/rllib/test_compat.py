"""Each fails when Ray changes what `compat` relies on. test_isolation.py shows why."""

import inspect
import pickle
import re
from pathlib import Path

import pytest
import ray

import rl_entry
from rl_entry.algorithms.dqn import DQN
from rl_entry.rllib import compat
from support.plans import running, trained

pytestmark = pytest.mark.slow


def test_local_training_starts_no_ray():
    assert trained().state.counters.iterations == 2
    assert not ray.is_initialized()


def test_a_learner_takes_our_device_and_makes_no_optimiser():
    from ray.rllib.core.learner.torch.torch_learner import TorchLearner

    assert "self._device" in inspect.getsource(TorchLearner.build)
    with running() as run:
        learner = run.policies.algorithms["policy"].learner.rllib
    assert learner.device is run.policies.device and not learner.get_optimizers_for_module()


def test_a_connector_still_finds_its_arguments_without_reading_the_stack():
    from ray.rllib.connectors import connector_v2
    from ray.rllib.connectors.learner import GeneralAdvantageEstimation

    used = re.findall(r"inspect\.\w+\(.*", inspect.getsource(connector_v2))
    assert used == ["inspect.stack()[1].frame", "inspect.getargvalues(caller_frame)"]
    compat._make_connectors_quickly()
    _, arguments = GeneralAdvantageEstimation(gamma=0.5, lambda_=0.25).get_ctor_args_and_kwargs()
    assert (arguments["gamma"], arguments["lambda_"]) == (0.5, 0.25)


def test_a_catalog_asks_for_its_encoder_where_we_answer():
    from ray.rllib.core.models.catalog import Catalog

    assert "self._get_encoder_config(" in inspect.getsource(Catalog._determine_components_hook)
    assert "cls._get_encoder_config(" in inspect.getsource(Catalog.get_tokenizer_config)


def test_a_group_of_runners_reads_what_we_set_in_place_of_its_setup():
    from ray.rllib.env.env_runner_group import EnvRunnerGroup

    assert "_setup" in inspect.signature(EnvRunnerGroup).parameters
    source = inspect.getsource(EnvRunnerGroup)
    for name in ("_remote_config_obj_ref", "_ds_shards", "_local_env_runner"):
        assert f"self.{name}" in source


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


def test_ray_holds_back_no_line_of_another_worker():
    compat.show_every_log_line()
    for trial in range(2):
        batch = {"ip": "127.0.0.1", "pid": trial, "lines": [f"trial {trial} failed"]}
        assert ray._private.worker.stdout_deduplicator.deduplicate(batch) == [batch]


def test_a_head_starts_its_idle_services_through_the_methods_that_we_replace():
    source = inspect.getsource(ray._private.node.Node.start_head_processes)
    assert "self.start_monitor()" in source and "self.start_api_server(" in source


def test_ray_init_takes_the_address_to_listen_on():
    (argument,) = compat.listening_on("10.0.0.1")
    assert f'"{argument}"' in inspect.getsource(ray.init)


@pytest.mark.parametrize("call", [lambda: ray.put(1), ray.get_runtime_context, ray.get_gpu_ids])
def test_nothing_starts_ray_unasked(call):
    with pytest.raises(RuntimeError, match="would have started it"):
        call()
    assert not ray.is_initialized()


def test_the_head_of_rllibs_module_for_cloning_can_be_replaced():
    from ray.rllib.algorithms.bc.torch.default_bc_torch_rl_module import DefaultBCTorchRLModule

    assert "self._pi_head(" in inspect.getsource(DefaultBCTorchRLModule._forward)


def test_dqns_critics_have_the_names_by_which_a_starting_model_loses_them():
    from ray.rllib.algorithms.dqn.default_dqn_rl_module import DefaultDQNRLModule

    source = inspect.getsource(DefaultDQNRLModule)
    for prefix in DQN.critic_weights:
        assert f"self.{prefix.removesuffix('.')} = " in source


def test_an_environment_that_is_registered_before_ray_starts_is_found(monkeypatch):
    from ray.tune import registry

    monkeypatch.setattr(registry._global_registry, "_to_flush", {})
    registry.register_env("waiting", dict)
    assert pickle.loads(compat.registered_env_creators()["waiting"]) is dict


def test_no_other_module_uses_what_is_private_to_ray():
    imports = re.compile(r"^ *(?:from|import) ray\b(?:[^\n(]*\([^)]*|.*)", re.MULTILINE)
    attributes = re.compile(r"\b(?:ray|tune)(?:\.\w+)+")
    with_private_names = {
        file
        for file in Path(rl_entry.__file__).parent.rglob("*.py")
        for use in (*imports.findall(file.read_text()), *attributes.findall(file.read_text()))
        if re.search(r"\b_(?!_)", use)
    }
    assert with_private_names == {Path(compat.__file__)}
