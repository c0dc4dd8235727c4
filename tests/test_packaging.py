import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet"]
ALONE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_when_installed_outside_the_checkout(job, request, source):
    checkout, site = request.config.rootpath, job.folder / "site"
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *ALONE, "--wheel-dir", job.folder, checkout], check=True)
        (package,) = job.folder.glob("*.whl")
    elif (checkout / ".git").exists():
        package = f"git+{checkout.as_uri()}"
    else:
        pytest.skip("this is not a git clone")
    subprocess.run([*PIP, "install", *ALONE, "--target", site, package], check=True)
    # Changed in the installed copy alone, to show that the job reads that one.
    with (site / "rl_entry" / "presets" / "ppo.yaml").open("a") as file:
        file.write("checkpoint: {keep: 7}\n")
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [site / "bin" / "rl-entry", "train", "--root", job.root],
        env=environment,
        cwd=job.folder,
        check=True,
    )
    assert (job.setting("checkpoint.keep"), job.summary["status"]) == (7, "completed")
    assert (job.data / "report.html").exists()
