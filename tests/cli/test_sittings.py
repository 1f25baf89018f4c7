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


def test_a_folder_that_was_timed_on_the_plain_programs_goes_on_with_them(run, tmp_path):
    assert run("adamw", "--clock=time", "--max_global_steps=2").status == 0
    for path in (tmp_path / "out/experiment.json", *tmp_path.glob("out/**/result.json")):
        record = json.loads(path.read_text())
        del record["hardware"]["cpu_programs"]
        path.write_text(json.dumps(record))
    assert run("adamw,nadamw", "--clock=time", "--max_global_steps=2").status == 0
    stored = [result["hardware"] for result in results(tmp_path / "out").values()]
    assert stored == [record["hardware"]] * 4
