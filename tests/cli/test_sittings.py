"""Timed trials carry what the scorer needs to compare them with another command's."""

import json

from tests.support import results, write_submission


def test_a_submission_that_is_added_later_is_compared_through_the_pace(run, cli, tmp_path):
    for name in ("first", "second"):
        write_submission(tmp_path / f"{name}.py")
        assert run(f"{name}.py", "--clock=time", "--max_global_steps=40").status == 0
    stored = results(tmp_path / "out")
    assert all(result["pace_s"] > 0 for result in stored.values())
    sittings = {(place.partition("/")[0], result["sitting"]) for place, result in stored.items()}
    assert len(sittings) == len({sitting for _, sitting in sittings}) == 2
    found = json.loads(cli("score", "--experiment_dir=out", "--format=json").out)
    assert "several_commands" not in [caveat["kind"] for caveat in found["caveats"]]
