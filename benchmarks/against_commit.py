"""The default job of this checkout beside that of an earlier commit, in turns.

python benchmarks/against_commit.py COMMIT
"""

import subprocess
import sys
from pathlib import Path
from statistics import median

from common import HERE, heading, new_root, row, run

SEEDS = range(3)


def seconds(checkout: Path, seed: int) -> float:
    python = ["env", f"PYTHONPATH={checkout / 'src'}", sys.executable]
    with new_root() as root:
        return run([*python, "-m", "rl_entry", "train", "--root", root, f"seed={seed}"]).seconds


if __name__ == "__main__":
    commit = sys.argv[1]
    with new_root() as earlier:
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", earlier / "src"], check=True)
        pairs = [(seconds(HERE.parent, seed), seconds(earlier, seed)) for seed in SEEDS]
    heading("This checkout (s)", f"{commit} (s)", "Times as fast")
    ours, theirs = zip(*pairs, strict=True)
    row(median(ours), median(theirs), median(then / now for now, then in pairs))
