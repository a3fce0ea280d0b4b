"""What the steps of one call share. It is in a context variable, so no config, trace or checkpoint holds it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig

from langchain_mosaic._compat import graph_context
from mosaic import ContextManager, InputError, Lens, Message, Store
from mosaic.adapters import Frame, ModelCall, Options, running
from mosaic.calls.session import running_copy_of
from mosaic.context.current import enclosing_contexts, enter
from mosaic.lenses import as_lens

INPUT_KEY = "input"
LENS_KEY = "lens"
_ID_KEYS = ("session_id", "thread_id")


@dataclass(slots=True)
class ActiveRun:
    """One call of a chain, or one step of an agent, while it runs.

    Attributes:
        context: The working copy of the chat.
        lens: What the run's prompts see, unless they have a lens of their own.
        options: The limit and the other options of `compile`.
        ids: The `session_id` and `thread_id` in the run's config, where it has them.
        home: Where the run stores its chat.
        question: The user message that the run answers.
        system: The system messages that came with the call's input. They are sent in place of the chat's own.
        input_key: The key of the question in a chain's input.
        history_key: The prompt variable that the caller has named for history.
        replies: What the run's models have replied so far.
        calls: The requests that have been compiled so far.
    """

    context: ContextManager
    lens: Lens
    options: Options
    ids: Mapping[str, Any] = field(default_factory=dict)
    home: Store | ContextManager | None = None
    question: Message | None = None
    system: Sequence[Message] = ()
    input_key: str | None = None
    history_key: str | None = None
    replies: list[AIMessage] = field(default_factory=list)
    calls: list[ModelCall] = field(default_factory=list)

    def framed(self, frame: Frame) -> Frame:
        """Return the frame with the call's own system text after its other messages, if the call has any."""
        if not self.system:
            return frame
        return replace(frame, before=[*frame.before, *self.system], replaces_system=True)

    def keeps(self, home: object, ids: Mapping[str, Any]) -> bool:
        """Whether this run will store the chat that a call inside it names by `home` and `ids`."""
        return self.home is home and self.ids == ids

    def to_store(self, reply: Message) -> Message:
        """Return the reply with the record of the last request that had knowledge, or else of the last request."""
        calls = [call for call in self.calls if call.prompt.knowledge] or self.calls
        return calls[-1].to_store(reply) if calls else reply


_running: ContextVar[ActiveRun | None] = ContextVar("mosaic_run", default=None)


def current_run() -> ActiveRun | None:
    """Return the running call. It is None outside any, and in a turn that a step has opened on another chat."""
    run = _running.get()
    if run and run.context is _innermost_context():
        return run
    return None


def run_on(context: ContextManager | None) -> ActiveRun | None:
    """Return the running call, unless a component was given the `context` of another chat."""
    if context is None or running_copy_of(context) is _innermost_context():
        return current_run()
    return None


def _innermost_context() -> ContextManager | None:
    return next(enclosing_contexts(), None)


def enter_run(run: ActiveRun) -> None:
    """Make a call the running one, in a contextvars.Context that ends with the call, as LangChain's do."""
    _running.set(run)
    enter(run.context)


@contextmanager
def entered(run: ActiveRun) -> Iterator[ActiveRun]:
    """Make a call the running one for the length of the block."""
    token = _running.set(run)
    try:
        with running(run.context):
            yield run
    finally:
        _running.reset(token)


def lens_in(config: RunnableConfig, default: Lens) -> Lens:
    """Return the lens that the config gives for this call, or else the default."""
    given = config.get("configurable", {}).get(LENS_KEY)
    return default if given is None else as_lens(given)


def chat_id_in(ids: Mapping[str, Any], enclosing: ActiveRun | None, *, is_thread_a_graphs: bool = False) -> Any:
    """Return the id that was meant for this call. One that it has not inherited from the enclosing call wins.

    Of two such ids, either may be a default that many users share. So that is an error, unless the `thread_id` is
    known to be there for a graph, which leaves the `session_id` for the chat.
    """
    own = _own_ids(ids, enclosing)
    if len(set(map(str, own))) > 1 and not is_thread_a_graphs:
        raise InputError(
            f"The config names two chats: {dict(ids)}. One may come from with_config, or from a graph around the call. "
            "Remove one, or pass the chat's id under both keys."
        )
    return next(iter(own or ids.values()), None)


def _own_ids(ids: Mapping[str, Any], enclosing: ActiveRun | None) -> list[Any]:
    """Return the ids that a call has not inherited from the enclosing call's config."""
    return [value for key, value in ids.items() if enclosing is None or enclosing.ids.get(key) != value]


def ids_in(configurable: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `session_id` and the `thread_id` of a config, where they are set."""
    return {key: configurable[key] for key in _ID_KEYS if configurable.get(key) not in (None, "")}


def user_in(configurable: Mapping[str, Any], given_context: Any = None) -> Any:
    """Return the `user_id` of the config or of LangGraph's `context=`, or None if neither names a user.

    The context is `given_context`, or else that of the graph that is running.
    """
    context = graph_context(configurable) if given_context is None else given_context
    in_context = context.get("user_id") if isinstance(context, Mapping) else getattr(context, "user_id", None)
    users = [user for user in (configurable.get("user_id"), in_context) if user is not None]
    if any(isinstance(user, str) and not user.strip() for user in users):  # taken for none, it would open any chat
        raise InputError("user_id is empty. Pass the signed-in user's id, or leave it out for a chat with no user.")
    if len(set(map(str, users))) > 1:
        raise InputError("The config and the graph's context name different users as user_id. Name one user.")
    return next(iter(users), None)


def home_of(*given: Store | ContextManager | None) -> Store | ContextManager | None:
    """Return the one store or context among the arguments, or None if there is none."""
    homes = [home for home in given if home is not None]
    if len(homes) > 1:
        raise InputError("Pass either a store, for many chats, or a context, for one.")
    return homes[0] if homes else None
