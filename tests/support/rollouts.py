"""What the learner is given, and what a model scores, for a job in the test's own process."""

from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.score import Score
from rl_entry.evaluation.scorer import EpisodeScorer
from rl_entry.policy.graph import exported_graph
from support.plans import fitted, running


def env(name, /, **config):
    keys = {f"rl.env.config.{key}": value for key, value in config.items()}
    return {"rl.env.id": name, "rl.env.max_episode_steps": None, **keys}


def words(keys):
    return [f"{key}={value}" for key, value in keys.items()]


def batches(arguments):
    """By policy: every Batch of the job."""
    with running({"rl.evaluation.episodes": 0} | arguments) as run:
        seen = {policy: [] for policy in run.policies.algorithms}
        for policy, algorithm in run.policies.algorithms.items():
            algorithm.learn = _noting(algorithm.learn, seen[policy])
        while not run.stop_reason:
            run.advance()
    return seen


def _noting(learn, seen):
    def noted(batch, *arguments):
        seen.append({name: column.copy() for name, column in batch.items()})
        return learn(batch, *arguments)

    return noted


def transitions(own_batches):
    """The distinct (observation, reward, terminated, next observation), where one is a number."""
    return {
        (
            batch["observation"][t, slot].item(),
            batch["reward"][t, slot].item(),
            batch["terminated"][t, slot].item(),
            batch["observation"][t + 1, slot].item(),
        )
        for batch in own_batches
        for t, slot in zip(*batch["is_step"].nonzero(), strict=True)
    }


def played(plan, task, contender, episodes):
    results = []
    with EpisodeScorer(EvaluationSetup.of(task, plan.settings, "final")) as scorer:
        scorer.begin(contender, range(episodes), results)
        scorer.poll(wait=True)
    return Score.of(task, results)


def random_score(arguments, episodes=2):
    return played(*fitted(arguments), "random", episodes)


def final_score(run, episodes):
    graphs = {policy: exported_graph(arrays) for policy, arrays in run.state.latest.items()}
    return played(run.plan, run.task, graphs, episodes)
