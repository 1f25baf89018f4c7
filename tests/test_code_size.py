from benchmarks.code_size import figures
from tests.support import ROOT


def test_the_architecture_page_has_a_row_for_every_figure():
    page = (ROOT / "docs/architecture.md").read_text()
    assert [name for name in figures() if f"\n| {name} | " not in page] == []
