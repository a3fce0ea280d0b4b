"""Whether a call comes from a tool or a `SubQuestionQueryEngine`. Only LlamaIndex's spans show that."""

from __future__ import annotations

from contextvars import ContextVar
from functools import cache
from typing import Any

from llama_index.core.query_engine import SubQuestionQueryEngine
from llama_index.core.tools import BaseTool
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.span_handlers import NullSpanHandler

_callers: ContextVar[tuple[tuple[str, type], ...]] = ContextVar("mosaic_callers", default=())


class _Callers(NullSpanHandler):
    def span_enter(self, id_: str, bound_args: Any, instance: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(instance, SubQuestionQueryEngine | BaseTool):
            _callers.set((*_callers.get(), (id_, type(instance))))

    def span_exit(self, id_: str, *args: Any, **kwargs: Any) -> None:
        if any(span == id_ for span, _ in _callers.get()):
            _callers.set(_callers.get()[:-1])

    span_drop = span_exit


@cache
def watch_callers() -> None:
    get_dispatcher().add_span_handler(_Callers())


def is_inside(kind: type) -> bool:
    return any(issubclass(caller, kind) for _, caller in _callers.get())
