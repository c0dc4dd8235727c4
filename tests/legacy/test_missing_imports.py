"""Old code may import what is gone, as long as it does not use it."""

import runpy
import sys

import pytest

from rl_entry.old_jobs.stand_ins import missing_imports


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(missing_imports, "_passed_over", {})

    def run(source):
        (file := tmp_path / "old.py").write_text(source)
        return runpy.run_path(str(file), missing_imports.module_globals(source.encode()))

    return run


@pytest.mark.parametrize(
    ("statement", "use"),
    [
        ("import ray.gone.ppo as ppo", "ppo.DEFAULT_CONFIG.copy()"),
        ("from ray.gone import Model", "class Mine(Model): pass"),
        ("from ray import init, gone", "gone['key']"),
        ("import tensorflow as tf  # in a launcher, which has: from sagemaker_rl", "tf.Session()"),
    ],
)
def test_the_import_costs_a_notice_and_only_a_use_fails(statement, use, run):
    run(statement)
    (notice,) = missing_imports.missing_import_notices()
    assert notice.startswith("old.py:1 imports ")
    assert "ray.gone" not in sys.modules and "tensorflow" not in sys.modules
    with pytest.raises(ImportError, match=r"gone|tensorflow"):
        run(f"{statement}\n{use}")


def test_what_is_there_stays_real(run):
    names = run("import ray.gone\nfrom ray import init, gone\nfrom ray.gone import *")
    assert names["ray"] is sys.modules["ray"] and names["init"] is sys.modules["ray"].init


def test_a_fallback_is_still_taken(run):
    source = "try:\n    from ray.gone import init\nexcept ImportError:\n    from ray import init"
    assert run(source)["init"] is sys.modules["ray"].init
    assert not list(missing_imports.missing_import_notices())


def test_other_packages_fail_at_once(run):
    with pytest.raises(ImportError, match="a_simulator"):
        run("import ray\nimport a_simulator")
