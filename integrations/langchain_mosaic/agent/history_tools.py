"""`history_tools`: the tools by which a graph's model gets back what its requests leave out."""

from collections.abc import Mapping
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime

from langchain_mosaic.calls.list_call import LANGCHAIN, messages_in
from mosaic import HistoryTools, InputError
from mosaic.adapters import LensLike, Settings
from mosaic.calls.lists.chats import chat_of
from mosaic.values import checks
from mosaic.values.checks import thaw


def history_tools(
    *, limit: int | None = None, lens: LensLike | None = None, messages_key: str = "messages"
) -> list[BaseTool]:
    """Make `search_history` and `read_history`, for a graph or an agent whose model has `with_limit`.

    Bind them to the model, and give them to the `ToolNode`, beside your own tools. They read the graph's state, so they
    reach whatever a request left out or shortened, and also what middleware hid from it.

    Args:
        limit: The model's limit, in tokens. A page of a result is a small share of it.
        lens: Which messages the tools may see. By default, all. Pass the model's lens, if it has one.
        messages_key: Where the state has the messages.

    Returns:
        The two tools. A call raises `InputError` outside a `ToolNode`, or if the state has no such messages.

    Raises:
        InputError: An argument is not usable.
    """
    settings = Settings.of(None, lens, limit, {})
    checks.name("messages_key", messages_key)

    def tool_for(schema: Mapping[str, Any]) -> BaseTool:
        def run(runtime: ToolRuntime = None, **arguments: Any) -> str:  # type: ignore[assignment]
            messages = messages_in(_messages_of(runtime, messages_key))
            chat = chat_of(messages, LANGCHAIN, settings.options)
            return HistoryTools(chat.context, settings.lens, limit=limit).run(schema["name"], arguments)

        parameters = thaw(schema["parameters"])
        return StructuredTool(name=schema["name"], description=schema["description"], args_schema=parameters, func=run)

    return [tool_for(schema["function"]) for schema in HistoryTools.schemas]


def _messages_of(runtime: ToolRuntime | None, key: str) -> Any:
    if runtime is None:
        raise InputError("A history tool reads the graph's state. Run it in a ToolNode, or give it to create_agent.")
    state: Any = runtime.state
    if isinstance(state, list):
        return state
    messages = state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)
    if messages is None:
        raise InputError(f"The graph's state has no {key!r}. Pass the right name as history_tools(messages_key=...).")
    return messages
