"""`evaluate --record` and `--explore`: write the scored episodes as a log."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rl_entry.core.errors import BadInput
from rl_entry.core.notices import notice
from rl_entry.envs.task import SOLE_POLICY
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.final_score import FinalScore
from rl_entry.logs.writing import check_destination, write_log
from rl_entry.policy.actor import DrawnGraphs
from rl_entry.policy.loading import Model
from rl_entry.policy.weights import Drawing


@dataclass(frozen=True)
class Recording:
    """What `--record` and `--explore` change in an evaluation. With neither, nothing."""

    file: Path | None = None
    explores: bool = False  # whether actions are drawn as in training

    def graphs_of(self, model: Model) -> Mapping[str, bytes]:
        """By policy: the graph that plays, which with `explores` draws its actions."""
        if not self.explores:
            return model.graphs
        if (how := model.manifest.exploration) is None:
            raise BadInput(
                "--explore: this model cannot draw actions, as an earlier release exported it. To "
                "export it anew, run its job again on its checkpoints"
            )
        notice("Actions are drawn as in training, and the score is that of the drawn actions.")
        return DrawnGraphs(model.graphs, Drawing(how.kind, how.epsilon))

    def applied_to(self, setup: EvaluationSetup) -> EvaluationSetup:
        """The setup under which episodes keep their decisions, if there is a file for them."""
        if self.file is None:
            return setup
        check_destination(self.file)
        if setup.task.is_multi_agent or setup.task.vector_size:
            several = "agents" if setup.task.is_multi_agent else "copies, as it is a VectorEnv"
            raise BadInput(
                f"--record: a log holds one agent's decisions, but {setup.task.recipe.id} has "
                f"several {several}"
            )
        return replace(setup, keeps_decisions=True)

    def write(self, final: FinalScore) -> None:
        """Write the model's episodes to the file, if there is one."""
        if self.file is None:
            return
        episodes = [episode.decisions for episode in final.model.episodes]
        replaced = ", in place of the file that was there" if self.file.exists() else ""
        rows = write_log(
            self.file, episodes, final.setup.task.spaces[SOLE_POLICY].observation.leaves
        )
        notice(f"{len(episodes):,} episodes of {rows:,} rows in all are in {self.file}{replaced}.")
        if not isinstance(final.graphs, DrawnGraphs):
            density = "" if "probability" in episodes[0] else ", and have no probability"
            notice(
                f"The actions are fixed{density}, so the log can be cloned, but says little of "
                "what other actions would earn. --explore draws them as in training."
            )
        if (repeat := final.setup.action_repeat) > 1:
            notice(
                f"A row is one decision, held for {repeat} steps. Score a model of this log with "
                f"rl.evaluation.action_repeat={repeat}."
            )
