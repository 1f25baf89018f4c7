"""A sweep of Weights & Biases is named as one, and its translation is a search space."""

import json
import math
import re

import pytest
import yaml

from algoperf_like._core.contracts.submission import read_search_space
from algoperf_like._core.errors import InputError
from algoperf_like._tuning.search_space import Choice, Range, SearchSpaceError, parse_search_space

SWEEP = f"""
program: train.py
description: rates, and more
method: bayes
metric: {{name: loss, goal: minimize}}
parameters:
  learning_rate: {{distribution: log_uniform_values, min: 1e-4, max: 0.1}}
  eps: {{distribution: log_uniform, min: {math.log(1e-8)}, max: {math.log(1e-6)}}}
  b1: {{min: 0.8, max: 0.99}}
  period: {{min: 1, max: 20}}
  decay: {{distribution: uniform, min: 0, max: 1}}
  kind: {{values: [cosine, linear]}}
  warmup: {{value: 1e-2}}
  noise: {{distribution: normal, mu: 0, sigma: 1}}
  rank: {{distribution: q_uniform, min: 8, max: 64, q: 8}}
"""
MEANT = {
    "learning_rate": Range(1e-4, 0.1, log=True),
    "eps": Range(1e-8, 1e-6, log=True),
    "b1": Range(0.8, 0.99, log=False),
    "period": Range(1, 20, log=False, integer=True),
    "decay": Range(0, 1, log=False),
    "kind": Choice(("cosine", "linear")),
    "warmup": Choice((0.01,)),
}


@pytest.mark.parametrize("form", ["yaml", "json", "dict", "parameters"])
def test_its_translation_means_the_same(tmp_path, form):
    sweep, path = yaml.safe_load(SWEEP), tmp_path / f"sweep.{form}"
    path.write_text(SWEEP if form == "yaml" else json.dumps(sweep, indent="\t"))
    with pytest.raises((InputError, SearchSpaceError), match="Weights & Biases") as refusal:
        if form in ("yaml", "json"):
            read_search_space(path)
        else:
            parse_search_space(sweep.get(form, sweep))
    path.write_text(re.search(r"\{.*\}", str(refusal.value))[0])
    assert read_search_space(path).dimensions == MEANT
    assert "Nothing here is like its 'noise', 'rank'" in str(refusal.value)


def test_a_hyperparameter_may_be_called_method_or_parameters():
    space = {"method": {"feasible_points": ["a", "b"]}, "parameters": {"feasible_points": [1, 2]}}
    assert parse_search_space(space).as_json() == space
