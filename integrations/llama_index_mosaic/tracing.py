"""A request's figures, as a span in LlamaIndex's instrumentation."""

from __future__ import annotations

import json
from typing import Any

from llama_index_instrumentation import get_dispatcher, root_dispatcher
from llama_index_instrumentation.dispatcher import instrument_tags
from llama_index_instrumentation.span_handlers import NullSpanHandler

from mosaic import Prompt


def trace(prompt: Prompt) -> None:
    """Record a request's figures as a span: as tags and as arguments, since handlers record one or the other."""
    if not all(isinstance(handler, NullSpanHandler) for handler in root_dispatcher.span_handlers):
        with instrument_tags({"mosaic": json.dumps(prompt.figures)}):
            mosaic_request(prompt.figures)


@get_dispatcher(__name__).span
def mosaic_request(mosaic: dict[str, Any]) -> None:
    """Do nothing, in a span that is named after this function."""
