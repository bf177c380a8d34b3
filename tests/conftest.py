import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import segrank

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEGRANK_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def db(tmp_path):
    with segrank.connect(tmp_path / "data") as database:
        yield database


@pytest.fixture(scope="session")
def ray_db(tmp_path_factory):
    with segrank.connect(tmp_path_factory.mktemp("ray-data"), workers=2) as database:
        yield database


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("SEGRANK_TEST_DATA")
    if not folder:
        pytest.skip("SEGRANK_TEST_DATA does not name the folder of public evaluation data")
    return Path(folder)


def pytest_sessionfinish(session):
    """Where every tool is meant to be installed, a skipped test is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("SEGRANK_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
