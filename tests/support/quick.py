"""A pytest plugin that fails a test which trains without the mark `slow`.

So `make test-quick` trains nothing. What a fixture trains counts for the test that set it up.
"""

import pytest

from rl_entry.training.trainer import Trainer

_TRAINS = "this test trains {how}, so it needs the mark `slow`"


def _refuse_to_advance(*_arguments, **_options):
    pytest.fail(_TRAINS.format(how="in pytest's process"), pytrace=False)


def _has_trained(folder):
    """Whether a job below the folder has written a row of metrics, however it was started.

    Its TensorBoard events tell it from a job whose files a test has made up.
    """
    return any(
        any(file.stat().st_size for file in output.rglob("metrics.jsonl"))
        and any(output.rglob("*tfevents*"))
        for output in folder.rglob("output")
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    return (yield from _watched(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from _watched(item))


def _watched(item):
    if item.get_closest_marker("slow") or item.get_closest_marker("image"):
        return (yield)
    base = item.config._tmp_path_factory.getbasetemp()
    earlier = set(base.iterdir()) - {getattr(item, "funcargs", {}).get("tmp_path")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "advance", _refuse_to_advance)
        result = yield
    for folder in set(base.iterdir()) - earlier:
        if not folder.is_symlink() and _has_trained(folder):
            pytest.fail(_TRAINS.format(how=f"a job in {folder}"), pytrace=False)
    return result
