"""Mosaic for LangChain: chains, prompt templates, retrievers and agents."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("langchain_core") is None:
    raise ImportError("langchain_mosaic needs LangChain. Install it with: pip install 'mosaic-context[langchain]'")

from langchain_mosaic.agent.tools import slot_tool
from langchain_mosaic.calls.limit import with_limit
from langchain_mosaic.calls.recording import SentRequest, record_requests
from langchain_mosaic.chains.memory import with_memory
from langchain_mosaic.conversion.messages import from_langchain, to_langchain
from langchain_mosaic.prompts.templates import MosaicPromptTemplate
from langchain_mosaic.steps import MosaicRetriever, feed_knowledge, save_to

if TYPE_CHECKING:
    from langchain_mosaic.agent.middleware import MosaicMiddleware

__all__ = [
    "MosaicMiddleware",
    "MosaicPromptTemplate",
    "MosaicRetriever",
    "SentRequest",
    "feed_knowledge",
    "from_langchain",
    "record_requests",
    "save_to",
    "slot_tool",
    "to_langchain",
    "with_limit",
    "with_memory",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import the middleware on first use: it needs `langchain`, and all else only langchain-core."""
        if name != "MosaicMiddleware":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if find_spec("langchain") is None:
            raise ImportError("MosaicMiddleware needs `langchain`. Run: pip install 'mosaic-context[langchain]'")
        from langchain_mosaic.agent.middleware import MosaicMiddleware

        return MosaicMiddleware
