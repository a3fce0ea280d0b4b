import asyncio
import gc
import importlib.util
import os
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


def pytest_xdist_auto_num_workers(config):
    """A worker for each core, but none for chosen tests: each worker would import the frameworks again."""
    is_chosen = config.args_source is pytest.Config.ArgsSource.ARGS or config.option.keyword
    return 0 if is_chosen else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hides the frameworks' million objects from the garbage collector, which takes a second to walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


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
