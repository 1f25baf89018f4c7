import pytest

from algoperf_like._core.cli.main import main
from tests.support import Reply


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, output and errors."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Reply(status, *capsys.readouterr())

    return run
