"""Every full-size model, which is a mini one at another size, against its published facts."""

import pytest

from algoperf_like._core.contracts.suite import load_suite, published_suites
from algoperf_like._core.contracts.workload import Workload, find_workload
from algoperf_like._core.training.network import build_network, count_parameters

PUBLISHED = {name: facts for s in published_suites() for name, facts in s.published.items()}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_model_has_the_published_parameter_count_and_metric(name):
    workload, facts = Workload(find_workload(name)), PUBLISHED[name]
    params, _ = build_network(workload, example_inputs=None).shapes
    assert count_parameters(params) == facts["parameter_count"]
    for key in ("metric", "higher_is_better"):
        assert workload.config[key] == facts[key]


@pytest.mark.parametrize("version", ["algoperf_v0.5", "algoperf_v0.6", "algoperf_v1.0"])
def test_a_variant_has_its_bases_budget(version):
    suite = load_suite(version)
    scored = [facts for facts in suite.published.values() if facts["base"] in suite.workloads]
    assert len(scored) == len(suite.workloads) + 24
    for facts in scored:
        for key in ("step_hint", "max_runtime_s", "eval_period_s", "metric"):
            assert facts[key] == suite.published[facts["base"]][key]


@pytest.mark.parametrize("name", ["resnet_silu", "resnet_gelu", "vit_glu"])
def test_a_halved_batch_is_the_full_size_variants_alone(name):
    def batch_size(name):
        return Workload(find_workload(name)).config.batch_size

    base = name.partition("_")[0]
    assert 2 * batch_size(f"imagenet_{name}") == batch_size(f"imagenet_{base}") == 1024
    assert batch_size(f"fashion_{name}") == batch_size(f"fashion_{base}")
