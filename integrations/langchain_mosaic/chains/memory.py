"""`with_memory`: one call of a chain is one atomic turn of a chat."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, aclosing, closing
from functools import partial
from typing import Any, Unpack, cast

from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.utils import Output
from pydantic import create_model

from langchain_mosaic.calls.running_tools import watch_tools
from langchain_mosaic.calls.runs import (
    home_of,
)
from langchain_mosaic.chains.analysis import ChainAnalysis, HasMemory
from langchain_mosaic.chains.retried import ConfiguredStep, RetriedStep, commit_earlier_steps, try_of
from langchain_mosaic.chains.sequence import AtomicSequence, commit_waiting, waits_for_later_steps
from langchain_mosaic.chains.turn import ChainSettings, ChainTurn
from langchain_mosaic.retrieval.feed import Feed, Sources
from mosaic import ContextManager, InputError, Store
from mosaic.adapters import (
    Io,
    LensLike,
    OptionKeywords,
    Options,
    Session,
    astored_at_end,
    awaiting,
    blocking,
    finish,
    stored_at_end,
)
from mosaic.lenses import as_lens
from mosaic.turns.streams import WhenStopped
from mosaic.values import checks


def with_memory(
    runnable: Runnable[Any, Output],
    store: Store | ContextManager | None = None,
    *,
    context: ContextManager | None = None,
    limit: int | None = None,
    lens: LensLike | None = None,
    retriever: Sources | None = None,
    condense: Any = None,
    input_messages_key: str | None = None,
    output_messages_key: str | None = None,
    history_messages_key: str | None = None,
    keep_stopped: bool = True,
    **options: Unpack[OptionKeywords],
) -> RunnableWithMemory[Output]:
    """Give a chain or a chat model a memory, and make each of its requests fit.

    The config of each call names the chat: `{"configurable": {"session_id": "alice"}}`, where `thread_id` works too.
    It may also have a `user_id`, and a `lens` for that call.

    Two different ids are an error, unless the `thread_id` is a graph's: then `session_id` names the chat. Mosaic does
    not add the chat to the config or to a trace's metadata, though LangChain itself shows the chat's id to LangSmith.

    A copy of the chain runs, in which Mosaic finds the prompt and the model. It sees through `|`, dicts, `assign`,
    `RunnableBranch`, `bind_tools`, `with_structured_output`, `with_config`, `with_retry`, `with_fallbacks` and
    configurable fields, but not into a function or a graph. What the limit covers follows from that:

    - With a chat model first, or a prompt and later a model, it covers the whole request. A text variable named
      `history` or `chat_history` gets the history as a transcript.
    - With a prompt and a function that calls a model, it covers the prompt's messages. Use `reserve` for the rest.
    - A function or a graph that takes a string or messages gets the fitted messages, with the question last.
    - One that takes a dict gets the history under `history_messages_key`; or else with the question, under
      `input_messages_key` or `messages`; or else under `history`. With no `limit` and no key options, it reads the chat
      through `current_context()` or a `MosaicPromptTemplate`.
    - Of several ordinary prompts, those with a place for history get the chat, or else those that take the input. The
      others have no limit, and neither has a request that a step rebuilds after the prompt.

    The input may be a string, a message, a list of messages or blocks, or a dict with the question under `input` or the
    prompt's only other variable. It is stored without the template's own text. The output is stored as the model's own
    message if it says the same, and otherwise as text or JSON. In a dict, it is under a usual key such as `output` or
    `answer`.

    A call is stored when it returns, and a cancelled `ainvoke` counts as failed. A failed try of `with_retry` or
    `with_fallbacks` leaves no slot writes. There are these exceptions:

    - A sequence that starts with this Runnable, or has it as any step and is inside `with_retry`, stores the turn once
      the later steps have succeeded. A later step reads a stopped stream to its end, so the whole reply is stored.
    - Inside another call or a tool of the same chat, a call sees the chat and its slots, and only the outer call stores
      messages. A `lens` in the config is not passed on to it.
    - A wrapped agent is one call, so a failure stores none of its steps. `MosaicMiddleware(store=...)` keeps them.

    Args:
        runnable: The whole chain, with its output parser; or a chat model, a function or a graph.
        store: Where the chats are kept. The default is a new store in this process's memory.
        context: A single chat, in the place of a store.
        limit: The most tokens in a request. By default it comes from the model's profile.
        lens: What the chain sees of the chat. The default is everything.
        retriever: What to search for each question: a retriever, a vector store or a function; or a list of them; or
            a dict that names each. The documents fill the prompt's `{context}`, or else go with the question.
        condense: How to search for a follow-up question. By default it is also searched for together with earlier
            turns. A chat model or a function rewrites it to stand alone, and False searches for it as it is.
        input_messages_key: The key of the question, if the input is a dict and the key is an unusual one.
        output_messages_key: The key of the reply, if the output is a dict and the key is an unusual one.
        history_messages_key: The prompt variable or input key that gets the history.
        keep_stopped: Whether a stream that is stopped stores its question and the reply so far.
        **options: `model`, `reserve`, `summarizer`, `embed` and the other options of `ContextManager.compile`.

    Returns:
        A Runnable, each call of which is one turn: stored whole, or not at all. Its `store` has the chats.

    Raises:
        InputError: An argument is faulty, no lens selects what `retriever` finds, or `runnable` is a graph whose
            checkpointer already keeps its messages.
    """
    if not isinstance(runnable, Runnable) and not callable(runnable):
        raise InputError(f"with_memory wraps a Runnable, such as prompt | model. Got {checks.brief(runnable)}.")
    original = coerce_to_runnable(runnable)
    has_checkpointer = bool(getattr(original, "checkpointer", None))
    if has_checkpointer and "messages" in getattr(original, "channels", ()) and output_messages_key is None:
        raise InputError(
            "This graph's checkpointer already keeps its messages, so with_memory would double them. "
            "Wrap the graph's model in with_limit, or give the agent MosaicMiddleware(store=store) instead."
        )
    settings = ChainSettings(
        analysis=ChainAnalysis(original, input_messages_key, history_messages_key),
        session=Session(home_of(store, context), own_store=True),
        lens=as_lens(lens),
        options=Options.of(limit, options),
        feed=None if retriever is None else Feed(retriever, condense=condense),
        output_key=output_messages_key,
        keeps_stopped=keep_stopped,
        has_checkpointer=has_checkpointer,
    )
    settings.check_lens(settings.lens)
    watch_tools()
    return RunnableWithMemory(original, settings)


class RunnableWithMemory(HasMemory, RetriedStep, Runnable[Any, Output]):
    """What `with_memory` returns. It holds nothing about a call, so one object serves any number of chats at once."""

    def __init__(self, runnable: Runnable[Any, Output], settings: ChainSettings) -> None:
        self.name = "with_memory"
        self._runnable = runnable
        self._settings = settings
        self._chain = settings.analysis.chain

    @property
    def store(self) -> Store | ContextManager:
        """The store that has the chats, or the context of the only chat."""
        return self._settings.session.home

    @property
    def OutputType(self) -> type[Output]:
        return self._runnable.OutputType

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        chat_id = ConfigurableFieldSpec("session_id", str, "Chat id", default="", is_shared=True)
        return [*(spec for spec in self._runnable.config_specs if spec.id != chat_id.id), chat_id]

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        """Return the chain's input schema, without the variables that the chat fills."""
        schema: Any = self._runnable.get_input_schema(config)
        if not self._settings.analysis.compiles_itself or "root" in schema.model_fields:
            return schema
        filled = self._settings.analysis.filled_variables(self._settings.lens)
        fields: dict[str, Any] = {
            name: (field.annotation, field) for name, field in schema.model_fields.items() if name not in filled
        }
        return create_model("WithMemoryInput", **fields)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._runnable.get_output_schema(config)

    def get_graph(self, config: RunnableConfig | None = None) -> Any:
        return self._runnable.get_graph(config)

    def __repr__(self) -> str:
        return f"with_memory({self._runnable!r})"

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        """Run one turn.

        Args:
            input: A string, one or more messages, or a dict that has them. Its system messages are this call's system
                text, and are not stored. Earlier messages that it repeats are not stored again.
            config: Names the chat, with `session_id` or `thread_id` under "configurable".
            **kwargs: Passed on to the chain.

        Returns:
            The chain's output.

        Raises:
            InputError: The config names no chat or another user's, the input has no question, or nothing shows where
                its earlier messages belong in the chat.
            BudgetError: What the request requires does not fit the limit.
            ConflictError: An overlapping turn of the chat has written the same slot.
        """

        invoke = partial(self._invoke, blocking, kwargs, config)

        def call(given: Any, config: RunnableConfig) -> Output:
            return finish(invoke(given, config))

        return self._call_with_config(cast(Any, call), input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        """Run one turn as `invoke` does, without blocking the event loop."""
        return await self._acall_with_config(cast(Any, partial(self._invoke, awaiting, kwargs, config)), input, config)

    async def _invoke(
        self,
        io: Io,
        keywords: dict[str, Any],
        callers_config: RunnableConfig | None,
        given: Any,
        config: RunnableConfig,
    ) -> Output:
        invoke = partial(self._chain.invoke, **keywords)
        ainvoke = partial(self._chain.ainvoke, **keywords)
        await commit_waiting(io)  # so that this call sees an earlier one of its sequence
        await commit_earlier_steps(io, config)
        with ExitStack() as stack:
            turn = stack.enter_context(closing(ChainTurn(self._settings, given, config, keywords)))
            chain_input = await turn.open(io)
            output: Output = await io(invoke, ainvoke, chain_input, turn.config)
            turn.answer(output)
            if waits_for_later_steps(self, turn):
                stack.pop_all()  # the sequence now commits or closes the turn
            elif this_try := try_of(callers_config):
                this_try.turns.append(turn)
                stack.pop_all()
            else:
                await io(turn.commit, turn.acommit)
        return output

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Runnable[Any, Output]:
        return ConfiguredStep(bound=self, config=cast(RunnableConfig, {**(config or {}), **kwargs}), kwargs={})

    def __or__(self, other: Any) -> Any:
        return self.pipe(other)

    def pipe(self, *others: Any, name: str | None = None) -> Any:
        """Chain later steps, as `|` does. The turn is then stored only once they have succeeded too."""
        *middle, last = map(coerce_to_runnable, others)
        return AtomicSequence(first=self, middle=middle, last=last, name=name)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Output]:
        """Run one turn as `invoke` does, and yield the chain's chunks. The turn is stored at its end or stop."""

        def call(inputs: Iterator[Any], config: RunnableConfig) -> Iterator[Output]:
            with closing(ChainTurn(self._settings, next(inputs), config, kwargs)) as turn:
                stream = self._chain.stream(finish(turn.open(blocking)), turn.config, **kwargs)
                yield from stored_at_end(stream, turn.store, store_stopped=turn.store_stopped)

        yield from self._transform_stream_with_config(iter([input]), cast(Any, call), config)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Output]:
        """Stream one turn as `stream` does, without blocking the event loop."""

        async def only_input() -> AsyncIterator[Any]:
            yield input

        async def call(inputs: AsyncIterator[Any], config: RunnableConfig) -> AsyncIterator[Output]:
            with closing(ChainTurn(self._settings, await anext(inputs), config, kwargs)) as turn:
                async with WhenStopped(partial(turn.store_stopped, awaiting, ())):  # as during retrieval
                    chain_input = await turn.open(awaiting)
                opened = self._chain.astream(chain_input, turn.config, **kwargs)
                stream = astored_at_end(opened, turn.store, store_stopped=turn.store_stopped)
                async with aclosing(stream):
                    async for chunk in stream:
                        yield chunk

        stream: Any = self._atransform_stream_with_config(only_input(), cast(Any, call), config)
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk
