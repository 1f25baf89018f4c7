from pathlib import Path

import jax

from algoperf_like._core.running.jax_setup import use_disk_cache


def test_a_user_with_no_home_trains_without_a_disk_cache(monkeypatch):
    def home():
        raise RuntimeError("Could not determine home directory.")

    settings = {}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(Path, "home", home)
    for name in ("XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    use_disk_cache()
    assert "jax_compilation_cache_dir" not in settings
