import json
import re
import shutil

import pytest
from PIL import Image

pytestmark = pytest.mark.slow


def evaluate(job, *arguments, status=0, **options):
    process = job.command("evaluate", *arguments, **options).wait()
    assert process.status == status, process.output
    assert "Traceback" not in process.output
    return process.output


def scores(job, *arguments):
    output = evaluate(job, "--json", *arguments)
    return json.loads(output[output.index("{\n") :])


@pytest.mark.parametrize("name", ["canvas", "nested", "pair"])
def test_the_jobs_seed_gives_the_jobs_score(trained, name):
    job = trained(name)
    result = scores(job, job.model, "--seed", 1, "--episodes", 2)
    assert job.summary["evaluation"].items() <= result.items()
    assert result["policies"] == job.summary["policies"]


def test_another_seed_gives_other_episodes(trained):
    job = trained("canvas")
    first, second = (scores(job, job.model, "--seed", seed) for seed in (5, 6))
    assert first["episodes"] == 20
    assert 10 <= first["return_min"] < first["return_mean"] < first["return_max"] <= 20
    assert first["return_mean"] != second["return_mean"]


def test_the_table_has_a_row_for_each_policy(trained):
    job = trained("pair")
    output = evaluate(job, job.model, "--seed", 1, "--episodes", 2)
    for policy, own in job.summary["policies"].items():
        assert re.search(rf"^{policy} +{own['return_mean']:.2f} ", output, re.MULTILINE)


def test_an_archive_is_scored_without_ray_and_only_json_is_on_stdout(trained, new_job, tmp_path):
    job = new_job()
    archive = shutil.make_archive(job.folder / "model", "gztar", trained("canvas").model)
    shutil.copy(job.root / "code" / "canvas.py", job.folder)  # the working directory
    errors = tmp_path / "stderr.txt"
    output = evaluate(
        job,
        *(archive, "--json", "--seed", 1, "--episodes", 2),
        prefix=["sh", "-c", 'exec "$@" 2>"$0"', errors],
        environment={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert json.loads(output)["policies"] == trained("canvas").summary["policies"]
    assert "the simulator is ready" in errors.read_text()
    imported = set(re.findall(r"^import time:.*\| +(\w+)", errors.read_text(), re.MULTILINE))
    assert "onnxruntime" in imported
    assert not {"ray", "torch"} & imported


def test_a_gif_needs_no_display_and_leaves_no_trace(trained, tmp_path):
    job, gif, home = trained("pair"), tmp_path / "new" / "policy.gif", tmp_path / "home"
    home.mkdir()
    environment = {"HOME": str(home), "DISPLAY": ""}
    output = evaluate(job, job.model, "--episodes", 1, "--gif", gif, environment=environment)
    with Image.open(gif) as image:
        assert image.n_frames > 2
    assert "pygame" not in output
    assert list(home.iterdir()) == []


def test_an_environment_that_cannot_draw_is_still_scored(trained, tmp_path):
    job, gif = trained("nested"), tmp_path / "policy.gif"
    output = evaluate(job, job.model, "--episodes", 1, "--gif", gif, status=2)
    assert "--gif: the environment does not draw" in output
    assert re.search(r"^policy +-\d", output, re.MULTILINE)
    assert not gif.exists()


def test_an_id_that_only_a_launcher_registers_points_to_the_job(new_job, model):
    manifest = model / "manifest.json"
    manifest.write_text(manifest.read_text().replace("canvas:Canvas", "Own-v0"))
    job = new_job({"evaluate_episodes": "1"})
    assert "run that launcher with evaluate_episodes" in evaluate(job, model, status=2)
    shutil.copytree(model, job.root / "input/data/model")
    launcher = job.write(
        "code/launch.py",
        "import gymnasium, rl_entry\n"
        "gymnasium.register('Own-v0', 'canvas:Canvas')\n"
        "rl_entry.Launcher.train_main()\n",
    )
    assert "Mean Reward" in job.train("--program", launcher)


def test_a_missing_or_changed_environment_is_named(new_job, model):
    job = new_job()
    assert "No module named 'canvas'" in evaluate(job, model, status=2)
    source = (job.root / "code" / "canvas.py").read_text()
    (job.folder / "canvas.py").write_text(source.replace("width=2", "width=3"))
    assert "canvas:Canvas: its observation space" in evaluate(job, model, status=2)
