"""Mosaic for LangChain: chains, prompt templates, retrievers and agents."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("langchain_core") is None:
    raise ImportError("langchain_mosaic needs LangChain. Install it with: pip install 'mosaic-context[langchain]'")

from langchain_mosaic.agent.tools import memory_tools, slot_tool
from langchain_mosaic.calls.limit import with_limit
from langchain_mosaic.calls.recording import SentRequest, record_requests
from langchain_mosaic.chains.memory import with_memory
from langchain_mosaic.conversion.messages import from_langchain, to_langchain
from langchain_mosaic.prompts.templates import MosaicPromptTemplate
from langchain_mosaic.steps import MosaicRetriever, feed_knowledge, save_to

if TYPE_CHECKING:
    from langchain_mosaic.agent.history_tools import history_tools
    from langchain_mosaic.agent.middleware import MosaicMiddleware

__all__ = [
    "MosaicMiddleware",
    "MosaicPromptTemplate",
    "MosaicRetriever",
    "SentRequest",
    "feed_knowledge",
    "from_langchain",
    "history_tools",
    "memory_tools",
    "record_requests",
    "save_to",
    "slot_tool",
    "to_langchain",
    "with_limit",
    "with_memory",
]

# The modules of the names that need `langchain` or `langgraph`. All else needs only langchain-core.
_IMPORTED_ON_FIRST_USE = {"MosaicMiddleware": "middleware", "history_tools": "history_tools"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _IMPORTED_ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        package = "langchain" if name == "MosaicMiddleware" else "langgraph"
        if find_spec(package) is None:
            raise ImportError(f"{name} needs `{package}`. Run: pip install 'mosaic-context[langchain]'")
        return getattr(import_module(f"langchain_mosaic.agent.{_IMPORTED_ON_FIRST_USE[name]}"), name)
