"""A Ray cluster with two workers, which talks to nothing but loopback."""

import pytest


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file the head asks cloud metadata services where it is, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only, on any system
        patch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
        import ray

        context = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20)
        yield context.address_info["gcs_address"]
        ray.shutdown()
