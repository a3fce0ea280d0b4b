"""The calls whose tools a model from `with_limit` chooses among, and whose `find_tools` it answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, message_chunk_to_message
from langchain_core.messages.ai import add_usage

from langchain_mosaic.calls.models import LangChainCall
from langchain_mosaic.conversion.messages import read_message
from mosaic.adapters import Model
from mosaic.calls.lists.finding import FindingCall
from mosaic.compiler.request import Request
from mosaic.compiler.tools.finder import FOUND_TOOLS

M = TypeVar("M", bound=BaseMessage)


class LimitedCall(FindingCall, LangChainCall):
    """A call that a model with a limit can send."""

    _searches: tuple[BaseMessage, ...] = ()

    def keywords_for(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return the call's keywords with the tools that its present request offers."""
        if not self.can_select_tools or not keywords.get("tools"):
            return dict(keywords)
        return {**keywords, "tools": [*self.chosen_tools(keywords["tools"]), *filter(None, [self.finder])]}

    def goes_on_after(self, reply: BaseMessage) -> bool:
        """Learn from a reply, and return whether it called `find_tools`, so that the request must be sent again."""
        self.learn_from(reply)
        if self.may_search and self.answer_search(read_message(message_chunk_to_message(reply))):
            self._searches += (reply,)
            return True
        return False

    def with_searches(self, reply: M) -> M:
        """Return the last reply, with the usage of the replies that only looked for tools, and what they loaded."""
        if self._searches and isinstance(reply, AIMessage):
            reply.response_metadata[FOUND_TOOLS] = list(self.found)
            for search in self._searches:
                reply.usage_metadata = add_usage(reply.usage_metadata, getattr(search, "usage_metadata", None))
        return reply


class ChainCall(LimitedCall):
    """The call of a chain. It can leave tools out only if its model has a limit, since that model must send it."""

    @property
    def leaves_out_tools(self) -> bool:
        """Whether the request has only some of the tools that are bound to the model."""
        return len(self.chosen_tools(self.model.tools)) < len(self.model.tools)

    @property
    def reply_metadata(self) -> dict[str, Any]:
        metadata = super().reply_metadata
        if self.found:
            metadata[FOUND_TOOLS] = list(self.found)
        return metadata

    def _request_to(self, model: Model) -> Request:
        self.can_select_tools = model.own_options is not None
        return super()._request_to(model)
