"""The training loop: step, evaluate, record, stop."""

import math
import threading
from contextlib import closing
from typing import Any

import jax

from algoperf_like.records.trial import (
    DIAGNOSTICS_PREFIX,
    Evaluation,
    Outcome,
    TrialResult,
    write_evaluations,
    write_trial,
)
from algoperf_like.submission import Submission
from algoperf_like.training.checkpoints import Checkpoints
from algoperf_like.training.clock import Clock
from algoperf_like.training.learner import Learner
from algoperf_like.training.programs import Programs
from algoperf_like.training.task import Interrupted, Task

# Steps that had less of their core than this were slowed by other load.
_QUIET_CPU_SHARE = 0.9


class Trial:
    """Building one compiles all that it needs, and takes up its checkpoint if it has one."""

    def __init__(
        self, task: Task, programs: Programs, submission: Submission, clock: Clock
    ) -> None:
        self._task = task
        self._clock = clock
        self._evaluator = programs.evaluator
        self._metric = f"validation/{task.entry.metric}"
        self._time_limit_s = task.entry.time_limit_s or math.inf
        self._on_cpu = jax.default_backend() == "cpu"
        self._learner = Learner(programs, submission, task.trial.hparams, task.rules)
        self._learner.trace(task.trial.seed, clock)
        self._learner.compile()
        self._evaluations: list[Evaluation] = []
        self._resumptions = 0
        self._checkpoints = Checkpoints(task.folder)
        clock.switch("saving", after=self._learner.arrays)
        self._resume()

    def run(self, stop: threading.Event, hardware: dict[str, Any] | None = None) -> TrialResult:
        """Trains to an outcome and stores it. If `stop` is set, saves and raises Interrupted."""
        with closing(self._checkpoints), closing(self._learner):
            outcome = self._train(stop)
        result = self._result(outcome, hardware)
        write_trial(self._task.folder, self._task.trial.hparams, self._evaluations, result)
        self._checkpoints.delete()
        return result

    def _train(self, stop: threading.Event) -> Outcome:
        learner, clock = self._learner, self._clock
        save_at = clock.now() + self._task.checkpoint_every_s
        while True:
            evaluate_at = learner.budget.next_evaluation(learner.step)
            pause_at = min(save_at, clock.now() + self._time_limit_s - clock.scored_s)
            clock.switch("step")
            learner.advance()
            while learner.step < evaluate_at and clock.now() < pause_at and not stop.is_set():
                learner.advance()
            clock.switch("eval_params", after=learner.arrays)
            weights = learner.evaluation_weights() if learner.step == evaluate_at else None
            clock.switch("evaluation", after=weights)

            if clock.scored_s > self._time_limit_s:  # a target met too late is a miss
                return Outcome.OUT_OF_BUDGET
            if weights:
                row = self._evaluate(weights)
                if outcome := self._judge(row):
                    if outcome != Outcome.DIVERGED and self._evaluator.has_test_split:
                        row.update(self._evaluator("test", *weights))
                    return outcome

            if stop.is_set() or clock.now() >= save_at:
                self._save()
                save_at = clock.now() + self._task.checkpoint_every_s
                if stop.is_set():
                    raise Interrupted

    def _evaluate(self, weights: tuple[Any, Any]) -> Evaluation:
        learner, clock = self._learner, self._clock
        row = self._evaluator("validation", *weights)
        diagnostics = learner.optimizer.diagnostics(learner.step, learner.optimizer_state)
        clock.switch("evaluation")
        row |= {DIAGNOSTICS_PREFIX + name: value for name, value in diagnostics.items()}
        row |= {
            "global_step": learner.step,
            "scored_steps": self._scored_steps,
            "score": clock.scored_s,
            "accumulated_submission_time": clock.scored_s,
            "accumulated_eval_time": clock.parts["evaluation"],
            "accumulated_logging_time": clock.parts["saving"],
            "total_duration": clock.wall_s,
            "preemption_count": self._resumptions,
        }
        if not math.isfinite(learner.loss) or not math.isfinite(row[self._metric]):
            row[self._metric] = math.nan  # an accuracy can be read off logits that are all NaN
        self._evaluations.append(row)
        return row

    def _judge(self, row: Evaluation) -> Outcome | None:
        task = self._task
        if math.isnan(row[self._metric]):
            return Outcome.DIVERGED
        if task.entry.is_met_by(row[self._metric]):
            return Outcome.REACHED
        if self._learner.step == self._learner.budget.evaluations[-1]:
            return Outcome.OUT_OF_BUDGET
        too_late = task.rules.clock == "steps" or row["score"] >= task.seconds_to_beat
        if too_late and row["scored_steps"] >= task.steps_to_beat:
            return Outcome.BEATEN
        return None

    def _save(self) -> None:
        learner, clock = self._learner, self._clock
        clock.switch("saving")
        progress = {
            "evaluations": list(self._evaluations),
            "clocks": dict(clock.parts),
            "step_cpu_s": clock.step_cpu_s,
            "data_position": learner.batches.position,
            "resumptions": self._resumptions,
        }
        write_evaluations(
            self._task.folder, self._evaluations
        )  # so that a long trial can be watched
        self._checkpoints.save(learner.step, learner.stored_arrays(), progress)
        if self._on_cpu and self._task.rules.clock == "time":
            self._checkpoints.wait()  # in the background it would take the core from scored steps

    def _resume(self) -> None:
        if restored := self._checkpoints.restore(self._learner.shapes_at):
            step, arrays, progress = restored
            self._learner.restore(step, arrays, progress["data_position"])
            self._clock.carry_over(progress["clocks"], progress["step_cpu_s"])
            self._evaluations = progress["evaluations"]
            self._resumptions = progress["resumptions"] + 1

    @property
    def _scored_steps(self) -> float:
        steps = self._learner.step * self._learner.budget.step_weight
        return int(steps) if steps.is_integer() else steps

    def _result(self, outcome: Outcome, hardware: dict[str, Any] | None) -> TrialResult:
        task, learner, clock = self._task, self._learner, self._clock
        clock.switch("saving")
        values = [row[self._metric] for row in self._evaluations]
        best = max if task.entry.higher_is_better else min
        step_s = clock.parts["step"]
        cpu_share = clock.step_cpu_s / step_s if self._on_cpu and step_s else None
        return TrialResult(
            outcome=outcome,
            seed=task.trial.seed,
            submission_hash=task.submission_hash,
            workload_hash=task.entry.workload_hash,
            global_step=learner.step,
            scored_steps=self._scored_steps,
            scored_s=clock.scored_s,
            clocks=dict(clock.parts),
            best_metric=best(filter(math.isfinite, values), default=None),
            cut_by_time_limit=clock.scored_s > self._time_limit_s,
            batch_size=learner.batch_size,
            passes_per_step=learner.optimizer.passes_per_step,
            cpu_share=cpu_share,
            disturbed=cpu_share is not None and cpu_share < _QUIET_CPU_SHARE,
            hardware=hardware,
        )
