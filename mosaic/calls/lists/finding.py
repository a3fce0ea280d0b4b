"""A model call that answers `find_tools` itself, since the caller of a model with a limit does not know that tool."""

from __future__ import annotations

from dataclasses import replace

from mosaic.calls.model import Model
from mosaic.calls.model_call import ModelCall
from mosaic.compiler.request import Request
from mosaic.compiler.tools.finder import FIND_TOOLS, names_loaded_by
from mosaic.errors import MosaicError
from mosaic.values.messages import Message

# How often `find_tools` is offered within one call of a model with a limit.
TOOL_SEARCHES = 3

_NOT_RUN = "This call was not run, since tools were being loaded. Make it again."
_LAST_SEARCH = "Do not call find_tools again now. Call one of the tools that you have, or answer."


class FindingCall(ModelCall):
    """Send the request, and send it again for as long as `answer_search` says that the reply only looked for tools.

    Attributes:
        searches_left: How many more replies may call `find_tools`. After those, it is no longer offered. A
            model may still copy its earlier calls, so as many again are answered, and this falls below 0.
        found: The names of the tools that those replies have loaded.
    """

    searches_left = TOOL_SEARCHES
    found: tuple[str, ...] = ()
    _has_searched = False

    @property
    def may_search(self) -> bool:
        """Whether the present request offers `find_tools`, or shows the model a call of it."""
        return self.finder is not None or self._has_searched

    def answer_search(self, reply: Message) -> bool:
        """If the reply calls `find_tools`, fit the request again with that step after it, and return True.

        Raises `MosaicError` if the model does not stop searching, since the caller could not run that call.
        """
        if not self.may_search or all(call.name != FIND_TOOLS for call in reply.tool_calls):
            return False
        if self.searches_left <= -TOOL_SEARCHES:
            raise MosaicError(
                f"The model called {FIND_TOOLS} {2 * TOOL_SEARCHES + 1} times in a row, though it was told to "
                "stop. Try again, describe the tools better, or raise the limit so that more of them are sent."
            )
        step = [reply]
        for call in reply.tool_calls:
            text = self.prompt.find_tools(call.arguments) if call.name == FIND_TOOLS else _NOT_RUN
            self.found += tuple(names_loaded_by(text))
            if self.searches_left <= 1 and call.name == FIND_TOOLS:
                text += f"\n\n{_LAST_SEARCH}"
            step.append(Message("tool", text, tool_call_id=call.id, name=call.name))
        frame = self._parts["frame"]
        self._parts["frame"] = replace(frame, after=[*frame.after, *step])
        self.searches_left -= 1
        self._has_searched = True
        self._fit(self._request_to(self.model))
        return True

    def _request_to(self, model: Model) -> Request:
        return super()._request_to(model)._replace(offers_finder=self.searches_left > 0)
