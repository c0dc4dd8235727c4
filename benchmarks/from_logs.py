"""Learning from logs: whether the intervals hold, and the scores beside d3rlpy's.

    python benchmarks/from_logs.py coverage episodes memory
    python benchmarks/from_logs.py hillstrom=FILE open_bandit=FOLDER

FILE is the CSV file of Hillstrom's e-mail trial. FOLDER is `obp/dataset/obd` in the wheel of obp
0.4.1. d3rlpy pins an older Gymnasium, and runs on ours: `pip install --no-deps d3rlpy`.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch

import rl_entry
from common import HERE, heading, new_root, row, run, train
from made_logs import LOGGERS, Offers, played, write_episodes
from rl_entry.config.schema import Data
from rl_entry.estimation.scorer import cross_fitted, held_out
from rl_entry.logs.opening import OpenLog
from rl_entry.logs.reading import read_log

SEEDS = range(3)
PEER_UPDATES = 10_000
# By name: the rows, how sharp the logger is, how often a customer buys, and if chances are logged.
ONE_STEP_LOGS = {
    "Uniform": (5000, 0, 0.3, True),
    "Uneven": (30_000, 0.6, 0.3, True),
    "Uneven, rare sales": (30_000, 0.6, 0.02, True),
    "Fitted probabilities": (10_000, 0.4, 0.3, False),
}


def coverage(logs: str = "100") -> None:
    """Estimate the best policy there is, which strays as far from the logger as a good model."""
    heading("Logs", "Rows", "Intervals that cover", "Of the lead", "Median width", "Cannot tell")
    for name, (rows, sharpness, base_rate, has_chances) in ONE_STEP_LOGS.items():
        results = [
            _one_log(Offers(seed % len(SEEDS), sharpness, base_rate), rows, seed, has_chances)
            for seed in range(int(logs))
        ]
        covered, lead_covered, widths, untold = zip(*results, strict=True)
        row(name, rows, sum(covered), sum(lead_covered), f"{np.median(widths):.3f}", sum(untold))


def _one_log(
    offers: Offers, rows: int, seed: int, has_chances: bool
) -> tuple[bool, bool, float, bool]:
    random = np.random.default_rng(seed)
    customers, actions, chances, sales = offers.logged(rows, random)
    columns = {f"observation.{number}": values for number, values in enumerate(customers.T)}
    columns |= {"action": actions, "reward": sales.astype(int)}
    with new_root() as folder:
        table = pa.table(columns | ({"probability": chances} if has_chances else {}))
        pyarrow.parquet.write_table(table, folder / "log.parquet")
        log = read_log(folder / "log.parquet", Data())
    estimator = held_out(OpenLog(log, is_split=True, read_as=""), "final")
    best = offers.chances(customers).argmax(axis=1)[:, None].astype(np.float32)
    found = estimator.assess(lambda rows: best[rows])
    everyone, logged_actions, *_ = offers.logged(100_000, random)
    truth = offers.chances(everyone).max(axis=1).mean()
    lead = truth - offers.chances(everyone)[np.arange(len(everyone)), logged_actions].mean()
    low, high = found.value.interval
    least, most = (found.value - estimator.logged()).interval
    return low <= truth <= high, least <= lead <= most, high - low, bool(found.doubts)


def episodes(folder: str = "") -> None:
    """`folder` keeps the logs between runs."""
    heading("Task", "Logger", "Ours", "Estimates", "d3rlpy", "Our CPU time over d3rlpy's")
    with new_root() as scratch:
        for task in LOGGERS:
            if not (file := Path(folder or scratch).absolute() / f"{task}.parquet").exists():
                write_episodes(task, file)
            ours = [_ours(task, file, seed) for seed in SEEDS]
            theirs = [_theirs(task, file, seed) for seed in SEEDS]
            table = pyarrow.parquet.read_table(file)
            logger = np.sum(table["reward"]) / len(table["episode"].unique())
            scores, estimates, seconds = zip(*ours, strict=True)
            peers_scores, peers_seconds = zip(*theirs, strict=True)
            cells = (", ".join(f"{x:,.0f}" for x in each) for each in (scores, peers_scores))
            ratio = f"{sum(seconds) / sum(peers_seconds):.2f}, of {np.mean(peers_seconds):.0f} s"
            row(task, f"{logger:,.0f}", next(cells), "; ".join(estimates), next(cells), ratio)


def _ours(task: str, file: Path, seed: int) -> tuple[float, str, float]:
    with new_root() as root:
        job = train(f"rl.data.path={file}", f"seed={seed}", root=root)
        score = played(task, rl_entry.load_policy(root / "model"))
    mean, interval = (job.summary["evaluation"][key] for key in ("return_mean", "return_interval"))
    shown = f"{interval[0]:,.0f} to {interval[1]:,.0f}" if interval else "cannot tell"
    return score, f"{mean:,.0f} ({shown})", job.cpu_seconds


def _theirs(task: str, file: Path, seed: int) -> tuple[float, float]:
    output = run([sys.executable, HERE / "from_logs.py", f"d3rlpy={task},{file},{seed}"]).output
    return tuple(json.loads(output.rpartition("result: ")[2].splitlines()[0]))


def d3rlpy(arguments: str) -> None:
    """Its defaults, with observations standardised and rewards scaled as ours are."""
    import d3rlpy
    from d3rlpy.preprocessing import MultiplyRewardScaler, StandardObservationScaler

    task, file, seed = arguments.split(",")
    d3rlpy.seed(int(seed))
    table = pyarrow.parquet.read_table(file).to_pydict()
    actions, rewards, terminated = map(np.array, map(table.get, ("action", "reward", "terminated")))
    is_last = np.diff(table["episode"], append=-1) != 0
    observations = np.float32(table["observation"])
    data = d3rlpy.dataset.MDPDataset(
        observations, actions, rewards, terminated, is_last & ~terminated
    )
    scalers = {
        "observation_scaler": StandardObservationScaler(),
        "reward_scaler": MultiplyRewardScaler(1 / np.sqrt(np.square(rewards).mean())),
    }
    if actions.ndim == 1:
        config = d3rlpy.algos.DiscreteCQLConfig(**scalers)
    else:
        scaler = d3rlpy.preprocessing.MinMaxActionScaler()
        config = d3rlpy.algos.IQLConfig(action_scaler=scaler, **scalers)
    learner = config.create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(data, PEER_UPDATES, **quiet)
    seconds = time.process_time()
    score = played(task, lambda observation: learner.predict(np.float32([observation]))[0])
    print("result:", json.dumps([score, seconds]))


def hillstrom(file: str) -> None:
    heading("Seed", "Visits", "95% interval", "Logger", "Gain", "95% interval", "Verdict")
    columns = "rl.data.observation=recency,history,mens,womens,zip_code,newbie,channel"
    keys = [columns, "rl.data.action=segment", "rl.data.reward=visit"]
    for seed in SEEDS:
        summary = train(f"rl.data.path={Path(file).absolute()}", *keys, f"seed={seed}").summary
        model, logged = summary["evaluation"], summary["baselines"]["logged"]
        row(
            seed,
            *(_percent(model["return_mean"]), _percent(*model["return_interval"])),
            *(_percent(logged["return_mean"]), _percent(logged["model_lead"])),
            *(_percent(*logged["model_lead_interval"]), summary["verdict_parts"]["headline"]),
        )


def open_bandit(folder: str) -> None:
    """Estimate uniformly random choice from the logs of Thompson sampling (Saito et al. 2021)."""
    heading("Campaign", "Published", "Estimate", "95% interval", "Effective rows", "Cannot tell")
    features = ["position", *(f"user_feature_{number}" for number in range(4))]
    data = Data(
        observation=features, action="item_id", reward="click", probability="propensity_score"
    )
    for campaign, published in (("all", 0.0035), ("men", 0.0051), ("women", 0.0048)):
        log = read_log(Path(folder) / "bts" / campaign / f"{campaign}.csv", data)
        drawn = np.random.default_rng(0).integers(log.spaces.action.options, size=(len(log), 1))
        found = cross_fitted(log).assess(np.float32(drawn).__getitem__)
        shown = _percent(found.value.mean), _percent(*found.value.interval)
        row(campaign, _percent(published), *shown, round(found.effective_rows), bool(found.doubts))


def memory() -> None:
    """Ten million rows of 13 values, a label, its probability and a reward."""
    heading("Rows as float32 (MB)", "Peak of the whole job (MB)")
    random, offers = np.random.default_rng(0), Offers(0, 0.5, 0.3)
    with new_root() as folder:
        for part in range(10):
            customers, actions, chances, sales = offers.logged(10**6, random)
            seen = np.hstack([customers, random.standard_normal((10**6, 9), np.float32)])
            columns = {f"observation.{number}": values for number, values in enumerate(seen.T)}
            columns |= {"action": actions, "probability": chances, "reward": sales.astype(int)}
            pyarrow.parquet.write_table(pa.table(columns), folder / f"{part}.parquet")
        row(640, round(train(f"rl.data.path={folder}", memory=True).peak_bytes / 1e6))


def _percent(*shares: float) -> str:
    return " to ".join(f"{share:.2%}" for share in shares)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, _, argument in (word.partition("=") for word in sys.argv[1:]):
        globals()[name](*filter(None, [argument]))
