import pytest

from tests.support import write_submission


@pytest.fixture
def adam(tmp_path):
    return write_submission(tmp_path / "adam.py")


@pytest.fixture
def compilations():
    """The list of XLA compilations so far, which grows as the test runs."""
    import jax

    seen = []

    def note(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)
