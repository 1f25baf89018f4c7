"""From `run`'s flags to its settings."""

from dataclasses import fields, replace

from absl import flags

from algoperf_like._core.api.choices import chosen_submissions
from algoperf_like._core.api.settings import Settings, Tuning, usual_variants
from algoperf_like._core.cli import one_point, training
from algoperf_like._core.cli.algoperf_flags import Place, with_locations
from algoperf_like._core.cli.console import path_flag
from algoperf_like._core.cli.parts import chosen_part
from algoperf_like._core.running.part import Part
from algoperf_like._core.running.slurm.arrays import Job


def read_settings(
    values: flags.FlagValues, place: Place, job: Job | None, command: str
) -> Settings:
    sources = [] if job else chosen_submissions(values.submission)
    suite, refs = training.chosen_workloads(values)
    refs = [with_locations(values, ref) for ref in refs]
    folder = path_flag(values, "experiment_dir").joinpath(*place.folders)
    rules = Tuning(**{field.name: getattr(values, field.name) for field in fields(Tuning)}).rules(
        suite
    )
    part = chosen_part(values, rules.num_tuning_trials, place.part)
    if job:
        part = replace(part or Part(), listed=job.numbers)
        refs = [ref for ref in refs if any(s.workload.startswith(ref.base) for s in job.numbers)]
    space_file = path_flag(values, "tuning_search_space") if values.tuning_search_space else None
    return Settings(
        folder,
        sources,
        suite,
        refs,
        rules,
        variants=values.variants or usual_variants(suite, bool(values.workload)),
        num_studies=values.num_studies,
        budget=values.budget,
        search_space_file=space_file,
        point=None if values.hparams is None else one_point.given_point(values.hparams),
        alias=place.alias,
        part=part,
        against=values.against,
        overwrite=values.overwrite,
        allow_mixed_hardware=values.allow_mixed_hardware,
        checkpoint_every_s=values.checkpoint_every_s,
        keep_weights=values.keep_weights,
        log_every=values.log_every,
        logs=tuple(values.logs),
        command=None if job else command,
    )
