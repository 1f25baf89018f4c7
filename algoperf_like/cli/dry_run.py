"""`run --dry_run`: the plan, and the most that it can cost."""

from collections import Counter

from algoperf_like.cli.console import print_table
from algoperf_like.cli.progress import duration
from algoperf_like.running.plan import Plan
from algoperf_like.running.runner import TIME_LIMIT_FACTOR


def print_plan(plan: Plan, workers: int) -> None:
    request, rules = plan.request, plan.request.rules
    pending = Counter(study.id.workload for study in plan.studies for _ in study.unfinished)
    # A study's trials run one after another, however many workers there are.
    in_a_row = max((len(s.unfinished) for s in plan.studies if s.stop_beaten), default=1)
    rows, total_s, longest_s, estimated = [], 0.0, 0.0, False
    for arena in request.arenas:
        name, entry = arena.ref.name, plan.record.workloads[arena.ref.name]
        budget = entry.step_budget * rules.budget_factor
        steps = min(budget, rules.max_global_steps or budget)
        if entry.time_limit_s:
            step_s = entry.time_limit_s / TIME_LIMIT_FACTOR / budget
        else:
            step_s, estimated = arena.target.step_time_s if arena.target else 0.0, True
        seconds = pending[name] * steps * step_s
        total_s += seconds
        longest_s = max(longest_s, min(in_a_row, pending[name]) * steps * step_s)
        target = f"{entry.metric} {entry.validation_target:.4g}"
        rows.append([name, target, f"{steps:.0f}", str(pending[name]), duration(seconds)])

    wall_s = min(total_s, total_s / workers + longest_s)
    planned = sum(len(study.numbers) for study in plan.studies)
    print(f"{pending.total()} of {planned} trials to run, in {request.num_studies} studies:")
    for entrant in request.entrants:
        print(f"  {entrant.name}: {entrant.num_trials} per study and workload")
    print()
    print_table(["workload", "target", "steps", "trials", "at full budget"], rows)
    print(
        f"\nIf every trial uses its whole budget at a baseline's pace: "
        f"{duration(wall_s)} of training on {workers} worker(s)."
    )
    if rules.clock == "time":
        print(
            f"At most {duration(TIME_LIMIT_FACTOR * wall_s)}, since a slow optimizer is "
            f"cut at {TIME_LIMIT_FACTOR} times that pace."
        )
    else:
        print("That is the most in steps. The step clock does not limit a slow optimizer's time.")
    print("Compilation and evaluation come on top.")
    if estimated:
        print(
            "The pace is that of the machine that set the targets: this folder has measured none."
        )
