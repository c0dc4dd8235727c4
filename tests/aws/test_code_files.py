import pytest

from rl_entry.aws.bundle import Bundle
from rl_entry.core.errors import BadInput
from rl_entry.rllib.shipping import code_to_ship

NAMES = ["a.py", "own/runs/b.py", "runs/c", ".env", ".git/d", "__pycache__/e", "v/pyvenv.cfg"]


@pytest.fixture
def code(laptop, tmp_path, monkeypatch):
    monkeypatch.setenv("RL_ENTRY_SCRATCH", str(tmp_path))
    laptop({f"code/{name}": "" for name in NAMES} | {"elsewhere/f.py": ""})
    folder = tmp_path / "laptop/code"
    (folder / "linked").symlink_to("../elsewhere")
    (folder / "own/loop").symlink_to("..")
    return folder


def names_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def test_only_code_travels(code, tmp_path):
    Bundle(tmp_path / "sent", code).add_code()
    assert names_in(tmp_path / "sent") == {"a.py", "own/runs/b.py", "linked/f.py"}
    shipped = names_in(code_to_ship([code]))
    assert {name for name in shipped if not name.startswith("rl_entry/")} == {"a.py"}
    assert {"rl_entry/launcher.py", "rl_entry/presets/ppo.yaml"} <= shipped


def test_too_much_is_refused(code, tmp_path):
    with (code / "data").open("w") as file:
        file.truncate(501 * 2**20)
    with pytest.raises(BadInput, match=r"limit of 500 MiB .* --input"):
        Bundle(tmp_path / "sent", code).add_code()
    with pytest.raises(BadInput, match="limit of 100 MiB"):
        code_to_ship([code])
