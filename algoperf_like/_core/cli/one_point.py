"""`run --hparams`: one point, trained in the user's own process."""

import tempfile
from typing import Any

from absl import flags

from algoperf_like._core.api.messages import say
from algoperf_like._core.cli.assignments import parse_assignments
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.files import parse_json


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


def given_point(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return parse_json(text, "--hparams")
    return parse_assignments("hparams", [text] if text.strip() else [])
