import asyncio
import gc
import importlib.util
import os
import secrets
import ssl
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mosaic.context import current

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The tests' own token counts use tiktoken directly, and must not download its vocabulary.
_llama_index = Path(importlib.util.find_spec("llama_index.core").origin).parent
os.environ["TIKTOKEN_CACHE_DIR"] = str(_llama_index / "_static" / "tiktoken_cache")
os.environ["LANGSMITH_TRACING"] = "false"
# Or else LlamaIndex makes the thread a loop that nothing closes.
asyncio.set_event_loop(None)


def is_whole_suite(config):
    tests = Path(__file__).resolve().parent
    return not config.option.keyword and all(Path(path).resolve() in (tests, tests.parent) for path in config.args)


def pytest_xdist_auto_num_workers(config):
    """A worker for each core, but none for chosen tests: each worker would import the frameworks again."""
    return None if is_whole_suite(config) else 0


def pytest_configure(config):
    """Whoever names a file wants its slow tests too."""
    if not config.option.markexpr:
        config.option.markexpr = "not model and not slow" if is_whole_suite(config) else "not model"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hides what the frameworks import from the garbage collector, which takes most of a second to walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def own_postgres_database(worker_id):
    """Each test has its own schema, but a chat's lock holds across a database. So each worker has its own."""
    server = os.environ.get("MOSAIC_TEST_POSTGRES_URL")
    if not server or worker_id == "master":
        yield
        return
    import psycopg
    from sqlalchemy import make_url

    name, url = f"mosaic_{secrets.token_hex(6)}", make_url(server).set(drivername="postgresql")
    with psycopg.connect(url.render_as_string(hide_password=False), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        with pytest.MonkeyPatch.context() as patch:
            own_url = url.set(database=name).render_as_string(hide_password=False)
            patch.setattr("benchmarks.databases.POSTGRES_URL", own_url)
            yield
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(autouse=True)
def no_certificates(request):
    """Each new HTTP client parses every root certificate, and the tests' servers speak plain HTTP."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("model"):
            patch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)
            patch.setattr(ssl.SSLContext, "load_default_certs", lambda *_, **__: None)
        yield


@pytest.fixture(autouse=True)
def no_abandoned_turns():
    """A turn that an earlier test dropped counts as open until it is collected."""
    current._Process.turns.clear()
