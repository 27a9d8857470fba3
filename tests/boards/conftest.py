import pytest


def pytest_generate_tests(metafunc):
    """Run each of a module's ``MUTATORS`` once, or 100 mutations in all with ``--slow``."""
    if "mutation_seed" in metafunc.fixturenames:
        count = 100 if metafunc.config.getoption("--slow") else len(metafunc.module.MUTATORS)
        metafunc.parametrize("mutation_seed", range(count))


@pytest.fixture
def slow_only(pytestconfig):
    if not pytestconfig.getoption("--slow"):
        pytest.skip("runs with --slow")
