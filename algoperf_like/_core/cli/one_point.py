"""`run --hparams`: one point, trained in the user's own process."""

import tempfile
from pathlib import Path

from absl import flags

from algoperf_like._core.cli.assignments import parse_assignments
from algoperf_like._core.cli.console import say, warn
from algoperf_like._core.errors import InputError, unknown
from algoperf_like._core.records.files import parse_json
from algoperf_like._tuning.points import draw_points
from algoperf_like._tuning.search_space import (
    RUNNER_HPARAMS,
    SearchSpace,
    SearchSpaceError,
    parse_search_space,
)


def narrow_to_one_point(values: flags.FlagValues) -> None:
    """Sets the flags that one point implies."""
    if len(values.submission) > 1:
        raise InputError("--hparams is a point of one submission: name just that one")
    for name in ("tuning_search_space", "coordinator_address"):
        if values[name].value:
            raise InputError(f"--hparams and --{name} exclude each other")
    values["workers"].value = values["num_tuning_trials"].value = 1
    values["num_studies"].value = values.num_studies or 1
    if not values.experiment_dir:
        values["experiment_dir"].value = tempfile.mkdtemp(prefix="algoperf-like-")
        say(f"The results go to {values.experiment_dir}")


def one_point(text: str, space: SearchSpace, origin: Path) -> SearchSpace:
    """The given values, with the rest from the first point of the submission's own space."""
    if text.lstrip().startswith("{"):
        given = parse_json(text, "--hparams")
    else:
        given = parse_assignments("hparams", [text] if text.strip() else [])
    for name in given:
        if space.names and name not in (*space.names, *RUNNER_HPARAMS):
            warn(f"--hparams: {origin}: {unknown('hyperparameter', name, space.names)}")
    point = draw_points(space, 1, seed=0)[0] | given
    say("Training at " + (", ".join(f"{name}={value}" for name, value in point.items()) or "{}"))
    try:
        return parse_search_space([point] if point else None)
    except SearchSpaceError as error:
        raise InputError(f"--hparams: {error}") from None
