import pytest

from rl_entry.config import preset_files
from support.plans import SIMULATOR_PRESETS, fitted, refusal, resolved


@pytest.mark.parametrize("name", SIMULATOR_PRESETS)
def test_every_shipped_preset_fits_its_task_without_a_notice(name):
    task = {
        "ppo": "Acrobot-v1",
        "ppo-lstm": "Acrobot-v1",
        "ppo-team": "Acrobot-v1",
        "dqn": "Acrobot-v1",
        "sac": "Pendulum-v1",
        "tqc": "Pendulum-v1",
    }.get(name)
    plan, _ = fitted({"preset": name} | ({"rl.env.id": task} if task else {}), base={})
    assert plan.notices == ()


@pytest.mark.parametrize(
    "name",
    [
        "preset-mountaincarcontinuous-clippedppo.py",
        '"preset-mountain-car-continuous-clipped-ppo"',
        "MountainCarContinuous_ClippedPPO",
        "mountaincarcontinuous-clippedppo-preset.yaml",
    ],
)
@pytest.mark.parametrize("key", ["preset", "RLCOACH_PRESET"])
def test_a_name_matches_however_it_is_written(key, name):
    assert resolved({key: name}).preset == preset_files.DEFAULT_PRESET


OWN = """\
extends: ppo
env: {id: Acrobot-v1, config: {zip: "010", off: no}}
algorithm:
  lr: 1e-4
stop.env_steps: 5_000
checkpoint:
  # keep: 2
aliases: {rate: algorithm.lr}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_own_preset_is_found_by_name_or_path(tmp_path, encoding):
    (tmp_path / "My_Task.yml").write_text(OWN.replace("\n", "\r\n"), encoding)
    for plan in (
        resolved({"preset": "my-task"}, code=tmp_path),
        resolved({"preset": str(tmp_path / "My_Task.yml")}),
    ):
        assert plan.settings.env.config == {"zip": "010", "off": False}
        assert (plan.settings.algorithm.lr, plan.settings.stop.env_steps) == (1e-4, 5000)
        assert plan.entries["algorithm.clip_param"].origin == "ppo"
    assert (
        resolved({"preset": "my-task", "rate": "0.5"}, code=tmp_path).settings.algorithm.lr == 0.5
    )


def test_a_copy_may_extend_the_shipped_preset_of_its_own_name(tmp_path):
    (tmp_path / "cartpole-dqn.yaml").write_text("extends: cartpole-dqn\nalgorithm: {gamma: 0.5}")
    settings = resolved({"preset": "cartpole-dqn"}, code=tmp_path).settings
    assert (settings.env.id, settings.algorithm.gamma) == ("CartPole-v1", 0.5)


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{','.join([f'*{a}'] * 9)}]\n"
    for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)
MERGES = "m0: &m0 {k: 1}\n" + "".join(
    f"m{i + 1}: &m{i + 1} {{<<: *m{i}, k{i}: 1}}\n" for i in range(500)
)
LONG_TEXTS = f"a: &a {'x' * 50_000}\nb: [{'*a,' * 100}]"


def test_merges_and_the_tags_of_plain_data_are_read(tmp_path):
    (tmp_path / "own.yaml").write_text(
        "extends: cartpole-dqn\nenv.config:\n"
        "  base: &base {a: !!str 010, b: !!float 1e5, c: !!float 2, d: =}\n"
        "  more: {<<: *base, b: !!int '3'}"
    )
    more = resolved({"preset": "own"}, code=tmp_path).settings.env.config["more"]
    assert repr(more) == "{'a': '010', 'b': 3, 'c': 2.0, 'd': '='}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("extends: other", "`extends` forms a cycle: own -> other -> own"),
        ("extends: pop", "there is no preset pop"),
        ("env: [", "not valid YAML"),
        ("env:\n\tid: x", "cannot start any token at line 2, column 1"),
        ("", "must hold a mapping"),
        ("seed: 1\nseed: 2", "seed appears twice"),
        ("stop: {seconds: 1}\nstop.seconds: 2", "appears twice"),
        ("algorithm: {gama: 1}", "Did you mean rl.algorithm.gamma?"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        (BOMB, "limit of 100,000 values"),
        (MERGES, "limit of 100,000 values"),
        (LONG_TEXTS, "written out, it is larger than the limit"),
        ("seed: !!int 'one'", "line 1: one does not fit its tag"),
        ("env: !!pairs [a: 1]", "line 1 has the tag !!pairs"),
        ("env: !!map text", "line 1 has the tag !!map"),
        ("seed: !!timestamp 'x'", "line 1 has the tag !!timestamp"),
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_preset_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "own.yaml").write_text(content)
    (tmp_path / "other.yaml").write_text("extends: own")
    assert cause in refusal({"preset": "own"}, code=tmp_path)
