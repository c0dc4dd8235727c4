import numpy as np
import pytest
import torch

from recall import Spot
from rl_entry.algorithms.policies import Policies
from rl_entry.models.preprocessing import Preprocessing
from rl_entry.platform.placement import Placement
from rl_entry.runs.footprint import disk_needs, memory_needs, policy_sizes
from rl_entry.spaces.features import FeatureLayout
from rl_entry.training.state_files import read_state
from support.plans import DQN, SAC, collected, fitted, notices, refusal, running, trained

SPOT = {"rl.env.id": "recall:Spot", "rl.evaluation.episodes": 0}
CAPACITY = "algorithm.replay_buffer_config.capacity"


def shaped(*shape, **keys):
    return SPOT | {"rl.env.config.shape": list(shape)} | keys


@pytest.mark.parametrize(
    ("keys", "told", "axes"),
    [
        (shaped(4, 84, 84), "84 by 84 with 4 channels (first)", (1, 2, 0)),
        (shaped(84, 84, 4), "84 by 84 with 4 channels (last)", (0, 1, 2)),
        (shaped(3, 30, 20), "30 by 20 with 3 channels (first)", (1, 2, 0)),
        (shaped(7, 7, 20), "7 by 7 with 20 channels (last)", (0, 1, 2)),
        (shaped(20, 16), "20 by 16 with 1 channel,", (0, 1)),
        (shaped(4, 20, 16, 3), "20 by 16 with 12 channels (last)", (1, 2, 0, 3)),
        (
            shaped(8, 9, 10) | {"rl.env.pictures": "channels_first"},
            "9 by 10 with 8 channels (first)",
            (1, 2, 0),
        ),
    ],
)
def test_the_layout_is_told_and_used(keys, told, axes):
    plan, task = fitted(keys)
    assert told in notices(plan)
    layout = FeatureLayout.of(task.spaces["policy"], plan.settings)
    picture = task.samples["policy"]["observation"][0]
    (seen,) = Preprocessing(layout, as_picture=True)({"observation": torch.tensor(picture[None])})
    np.testing.assert_allclose(seen, picture.transpose(axes).reshape(seen.shape) / 255, 1e-6)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (shaped(8, 9, 10), "either end could be the channels. Set rl.env.pictures"),
        (SPOT | {"rl.model.conv_filters": [[4, 9, 1, "valid"]]}, "leave nothing of a picture"),
        ({"rl.model.conv_filters": [[4, 3, 1]]}, "rl.model.conv_filters needs a Box"),
        ({"rl.env.pictures": "channels_last"}, "rl.env.pictures needs a Box"),
    ],
)
def test_what_cannot_be_read_as_a_picture_is_refused(keys, cause):
    assert cause in refusal(keys, step=fitted)


def test_a_layout_makes_a_picture_of_floats():
    grey = {"rl.env.id": "toys:Spaces", "rl.env.config.observation": "grey"}
    assert "picture" not in notices(fitted(grey)[0])
    assert "picture of 8 by 5" in notices(fitted(grey | {"rl.env.pictures": "channels_last"})[0])


def test_ppo_spends_less_on_a_large_picture_unless_the_job_says_otherwise():
    def settings(keys):
        plan, _ = fitted(keys)
        return plan.settings.model.vf_share_layers, plan.settings.algorithm.num_epochs

    large = shaped(84, 84, 3)
    assert settings(large) == (True, 3)
    assert "rl.algorithm.num_epochs=3" in notices(fitted(large)[0])
    assert settings(large | {"rl.algorithm.num_epochs": 10}) == (True, 10)
    assert settings(large | {"rl.model.vf_share_layers": False}) == (False, 3)
    assert settings(large | {"rl.env.normalize_pictures": False}) == (False, 10)
    assert settings(shaped(59, 84, 3)) == (False, 10)


@pytest.mark.slow
@pytest.mark.parametrize("is_centred", [True, False])
def test_a_coloured_background_saturates_no_unit_once_it_is_taken_off(is_centred):
    keys = shaped(84, 84, 3) | {"rl.env.config.background": 200, "rl.algorithm.num_epochs": 3}
    with running(keys | {"rl.env.normalize_pictures": is_centred}) as run:
        run.advance()
        algorithm, rows = run.policies.algorithms["policy"], collected(run)["policy"].rows()
    pictures, outputs = algorithm.features(rows), []
    first_tanh = next(x for x in algorithm.network.pi.modules() if isinstance(x, torch.nn.Tanh))
    first_tanh.register_forward_hook(lambda _, __, output: outputs.append(output))
    algorithm.network.forward_train({"obs": pictures})
    saturated = (outputs[0].abs() > 0.99).all(0).float().mean()
    if is_centred:
        assert saturated == 0 and abs(pictures.mean()) < 0.1
    else:
        assert saturated > 0.5 and pictures.mean() > 0.8


@pytest.mark.slow
def test_kernels_and_strides_may_be_lists():
    filters = {"rl.model.conv_filters": [[4, [3, 2], [2, 1]], [6, [2, 2], 1, "valid"]]}
    network = trained(DQN | SPOT | filters).policies.algorithms["policy"].network
    layers = [x for x in network.encoder.modules() if isinstance(x, torch.nn.Conv2d)]
    found = [(x.out_channels, tuple(x.kernel_size), tuple(x.stride)) for x in layers]
    assert found == [(4, (3, 2), (2, 1)), (6, (2, 2), (1, 1))]


QUICK = {
    "rl.algorithm.lr": 0.003,
    "rl.algorithm.num_epochs": 4,
    "rl.model.fcnet_hiddens": [32],
    "rl.model.vf_share_layers": True,
    "rl.stop.env_steps": 1536,
}
LEARNERS = {
    "channels first": QUICK | shaped(3, 8, 8) | {"rl.env.config.rows_axis": 1},
    "beside a number": QUICK | SPOT | {"rl.env.config.flip": True, "rl.stop.env_steps": 3072},
    "DQN": DQN | SPOT | {"rl.stop.env_steps": 1200, "rl.algorithm.lr": 0.003},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_a_small_picture_task_is_learned(name, exported, mean_return):
    run = trained(LEARNERS[name])
    assert mean_return(exported(run), Spot(**run.settings.env.config)) >= 0.95  # a guess earns 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [DQN, SAC | {"rl.env.config.continuous": True}], ids=["DQN", "SAC"]
)
def test_pictures_stay_bytes_in_rollouts_and_replay(keys):
    with running(keys | SPOT | {"rl.env.config.flip": True, "rl.env.frame_stack": 2}) as run:
        own, dtypes = run.policies.algorithms["policy"], set()
        add = own.replay.add
        own.replay.add = lambda batch: dtypes.add(batch["observation.picture"].dtype) or add(batch)
        run.advance()
    stored = next(own.replay.chunks())[2]()["observation.picture"]
    assert dtypes == {stored.dtype} == {np.dtype(np.uint8)}
    assert stored.shape[1:] == (2, 8, 8, 3) and stored.max() == 255


def test_only_a_large_picture_is_worth_several_threads():
    for keys, threads in ((shaped(4, 84, 84), 2), (SPOT, 1)):
        Policies(*fitted(DQN | keys), Placement(threads=2), [0])
        assert torch.get_num_threads() == threads


ATARI = {
    "stacked by the environment": shaped(4, 84, 84),
    "stacked by the job": shaped(84, 84) | {"rl.env.frame_stack": 4},
}


@pytest.mark.parametrize("name", ATARI)
def test_a_buffer_of_atari_steps_is_sized_at_under_3_5_gb(name):
    keys = DQN | ATARI[name] | {f"rl.{CAPACITY}": 100_000, "rl.stop.env_steps": 10**6}
    plan, task = fitted(keys)
    for needs in (memory_needs(plan, task, 1), disk_needs(plan, policy_sizes(plan, task))):
        assert 100_000 * 4 * 84 * 84 < needs[CAPACITY] < 3.5e9


@pytest.mark.slow
def test_a_buffer_of_atari_steps_is_checkpointed_at_one_picture_a_row(job):
    keys = DQN | ATARI["stacked by the job"] | {"rl.algorithm.minibatch_size": 4}
    job.train(*(f"{key}={value}" for key, value in keys.items()))
    replay = read_state(max(job.checkpoints.glob("checkpoint-*"))).replay["policy"]
    chunks = [rows() for _, _, rows in replay.chunks()]
    assert replay.end == 2 * 96  # each episode has one step, and so two observations
    assert sum(x.nbytes for rows in chunks for x in rows.values()) / replay.end < 4 * 84 * 84 + 20
    assert all((rows["observation"].max(axis=(2, 3)) == 255).all() for rows in chunks)
    assert "rl.env.pictures=raw was auto" in job.refused(
        *(f"{key}={value}" for key, value in keys.items()), "rl.env.pictures=raw"
    )
