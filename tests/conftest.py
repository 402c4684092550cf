import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ZYMASE_CACHE_DIR"] = "off"  # Child processes inherit it. Tests of the cache move it.

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=200)
settings.load_profile("quick")


_MEMORY_OF_A_WORKER = 2.5 * 2**30


def pytest_xdist_auto_num_workers():
    """One for each core, as far as the memory allows."""
    if not hasattr(os, "sysconf"):
        return None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(os.cpu_count() or 1, int(memory / _MEMORY_OF_A_WORKER)))


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=["cpu", "gpu"], default="cpu", help="where compiled functions run"
    )


def pytest_configure(config):
    """Set the default device through the environment, so that child processes have it too."""
    device = config.getoption("device")
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    else:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Processes share the GPU.
        os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")  # JAX is an oracle.

    import zymase  # noqa: I001 (before jax, whose logging it turns down)
    import jax

    jax.config.update("jax_num_cpu_devices", 4)
    try:
        zymase.devices(device)
    except zymase.Error as error:
        raise pytest.UsageError(f"--device {device}: {error}") from None


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu_only") and item.config.getoption("device") != "cpu":
        pytest.skip("is about XLA:CPU")


@pytest.fixture(autouse=True)
def code_generation(request):
    from support.quick_code import quick_code

    is_marked = request.node.get_closest_marker("quick_code")
    with quick_code() if is_marked else contextlib.nullcontext():
        yield
