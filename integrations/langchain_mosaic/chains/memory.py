"""`with_memory`: one call of a chain is one atomic turn of a chat."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack, cast

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.utils import Output
from pydantic import create_model

from langchain_mosaic.calls.models import FittedMessages, LangChainCall
from langchain_mosaic.calls.runs import (
    INPUT_KEY,
    LENS_KEY,
    ActiveRun,
    chat_id_in,
    current_run,
    enter_run,
    home_of,
    ids_in,
    lens_in,
    user_in,
)
from langchain_mosaic.chains.analysis import ChainAnalysis, HasMemory
from langchain_mosaic.chains.exchange import (
    graph_messages,
    input_key_of,
    input_messages,
    joined,
    output_messages,
    without_echo,
)
from langchain_mosaic.chains.rewiring import model_after
from langchain_mosaic.chains.sequence import AtomicSequence, commit_waiting, waits_for_later_steps
from langchain_mosaic.conversion.messages import read_message, to_langchain
from langchain_mosaic.prompts.formatting import HISTORY_KEYS
from langchain_mosaic.retrieval.feed import Feed, Sources
from mosaic import ContextManager, InputError, Lens, Store
from mosaic.adapters import (
    Frame,
    Io,
    LensLike,
    Model,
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
from mosaic.turns.questions import open_question
from mosaic.turns.syncing import add_input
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
    keep_stopped: bool = False,
    **options: Unpack[OptionKeywords],
) -> RunnableWithMemory[Output]:
    """Give a chain or a chat model a memory. The config names the chat: `{"configurable": {"session_id": "alice"}}`.

    Without `store`, or `context` for a single chat, chats are kept in this process.
    Without `limit`, it is taken from the model's profile. With `keep_stopped`, a stream that is stopped stores its
    question and the reply so far.
    """
    if not isinstance(runnable, Runnable) and not callable(runnable):
        raise InputError(f"with_memory wraps a Runnable, such as prompt | model. Got {checks.brief(runnable)}.")
    original = coerce_to_runnable(runnable)
    has_thread = getattr(original, "checkpointer", None) and "messages" in getattr(original, "channels", ())
    if has_thread and output_messages_key is None:
        raise InputError(
            "This graph's checkpointer already keeps its messages, so with_memory would double them. "
            "Compile it without one, or give the agent MosaicMiddleware(store=store) instead."
        )
    settings = ChainSettings(
        ChainAnalysis(original, input_messages_key, history_messages_key),
        Session(home_of(store, context), own_store=True),
        as_lens(lens),
        Options.of(limit, options),
        None if retriever is None else Feed(retriever, condense=condense),
        output_messages_key,
        keep_stopped,
    )
    settings.check_lens(settings.lens)
    return RunnableWithMemory(original, settings)


class RunnableWithMemory(HasMemory, Runnable[Any, Output]):
    """What `with_memory` returns. It holds nothing about a call, so one object serves any number of chats at once."""

    def __init__(self, runnable: Runnable[Any, Output], settings: ChainSettings) -> None:
        self.name = "with_memory"
        self._runnable, self._settings, self._chain = runnable, settings, settings.analysis.chain

    @property
    def store(self) -> Store | ContextManager:
        """Where the chats are."""
        return self._settings.session.home

    @property
    def OutputType(self) -> type[Output]:
        return self._runnable.OutputType

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        chat_id = ConfigurableFieldSpec("session_id", str, "Chat id", default="", is_shared=True)
        return [*(spec for spec in self._runnable.config_specs if spec.id != chat_id.id), chat_id]

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        schema: Any = self._runnable.get_input_schema(config)
        if not self._settings.analysis.compiles_itself or "root" in schema.model_fields:
            return schema
        filled = self._settings.analysis.filled_variables(self._settings.lens)
        fields: dict[str, Any] = {n: (f.annotation, f) for n, f in schema.model_fields.items() if n not in filled}
        return create_model("WithMemoryInput", **fields)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._runnable.get_output_schema(config)

    def get_graph(self, config: RunnableConfig | None = None) -> Any:
        return self._runnable.get_graph(config)

    def __repr__(self) -> str:
        return f"with_memory({self._runnable!r})"

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        def call(given: Any, config: RunnableConfig) -> Output:
            return finish(self._invoke(blocking, kwargs, given, config))

        return self._call_with_config(cast(Any, call), input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        return await self._acall_with_config(cast(Any, partial(self._invoke, awaiting, kwargs)), input, config)

    async def _invoke(self, io: Io, keywords: dict[str, Any], given: Any, config: RunnableConfig) -> Output:
        invoke, ainvoke = partial(self._chain.invoke, **keywords), partial(self._chain.ainvoke, **keywords)
        await commit_waiting(io)  # so that this call sees an earlier one of its sequence
        with ExitStack() as stack:
            turn = stack.enter_context(closing(ChainTurn(self._settings, given, config, keywords)))
            output: Output = await io(invoke, ainvoke, await turn.open(io), turn.config)
            turn.answer(output)
            if waits_for_later_steps(self, turn):
                stack.pop_all()
            else:
                await io(turn.commit, turn.acommit)
        return output

    def __or__(self, other: Any) -> Any:
        return self.pipe(other)

    def pipe(self, *others: Any, name: str | None = None) -> Any:
        *middle, last = map(coerce_to_runnable, others)
        return AtomicSequence(first=self, middle=middle, last=last, name=name)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Output]:
        def call(inputs: Iterator[Any], config: RunnableConfig) -> Iterator[Output]:
            with closing(ChainTurn(self._settings, next(inputs), config, kwargs)) as turn:
                stream = self._chain.stream(finish(turn.open(blocking)), turn.config, **kwargs)
                yield from stored_at_end(stream, turn.store, keep_stopped=self._settings.keeps_stopped)

        yield from self._transform_stream_with_config(iter([input]), cast(Any, call), config)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Output]:
        async def only_input() -> AsyncIterator[Any]:
            yield input

        async def call(inputs: AsyncIterator[Any], config: RunnableConfig) -> AsyncIterator[Output]:
            with closing(ChainTurn(self._settings, await anext(inputs), config, kwargs)) as turn:
                opened = self._chain.astream(await turn.open(awaiting), turn.config, **kwargs)
                stream = astored_at_end(opened, turn.store, keep_stopped=self._settings.keeps_stopped)
                async with aclosing(stream):
                    async for chunk in stream:
                        yield chunk

        stream: Any = self._atransform_stream_with_config(only_input(), cast(Any, call), config)
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk


@dataclass(frozen=True)
class ChainSettings:
    """What `with_memory` was given."""

    analysis: ChainAnalysis
    session: Session
    lens: Lens
    options: Options
    feed: Feed | None
    output_key: str | None
    keeps_stopped: bool

    def check_lens(self, lens: Lens) -> None:
        if self.feed or self.analysis.feeds_knowledge:
            self.analysis.require_knowledge(lens, self.feed.names if self.feed else ())


class ChainTurn:
    """One call's turn. Open it, run the chain on what that gives, `answer` and commit, or else close it."""

    _run: ActiveRun

    def __init__(self, settings: ChainSettings, given: Any, config: RunnableConfig, keywords: dict[str, Any]) -> None:
        self._settings, self._analysis, self._given, self._keywords = settings, settings.analysis, given, keywords
        self._lens = lens_in(config, settings.lens)
        settings.check_lens(self._lens)
        configurable = config.get("configurable", {})
        passed_on = {key: value for key, value in configurable.items() if key != LENS_KEY}
        self.config: RunnableConfig = {**config, "configurable": passed_on}
        self._key = self._input_key()
        self._asked = input_messages(given if self._key is None else given[self._key])
        self._handed: Sequence[BaseMessage] = self._asked
        self._ids, enclosing = ids_in(configurable), current_run()
        chat_id = chat_id_in(self._ids, enclosing)
        # Inside another call on the same chat, that one stores the question and the reply.
        running = settings.session.running(chat_id)
        home = settings.session.home
        self._stores = enclosing is None or not (running is enclosing.context or enclosing.keeps(home, self._ids))
        self._continues = all(isinstance(message, ToolMessage) for message in self._asked)
        self._turn = settings.session.turn(
            chat_id, user=user_in(configurable), advance=self._stores and not (self._continues or running)
        )
        self.commit, self.acommit, self.close = self._turn.commit, self._turn.acommit, self._turn.abandon

    async def open(self, io: Io) -> Any:
        """Begin the turn, and give the input for the chain."""
        run = self._begin(await io(self._turn.open, self._turn.aopen))
        if self._settings.feed and run.question and not self._continues:
            await self._settings.feed.fill(io, run, run.question.content, self.config)
        call = self._call()
        return self._input(await call.fit(io, self._model())) if call else self._with_history_key()

    def answer(self, output: Any) -> None:
        if self._stores:
            messages = output_messages(output, self._settings.output_key, self._run.replies)
            new = without_echo(messages, self._handed)
            self._run.context.add_messages([self._run.to_store(read_message(message)) for message in new])

    async def store(self, io: Io, chunks: Sequence[Any]) -> None:
        self.answer(graph_messages(chunks) or joined(chunks, cumulative=self._analysis.streams_cumulatively))
        await io(self.commit, self.acommit)

    def _input_key(self) -> str | None:
        given, key = self._given, self._analysis.input_key
        if not isinstance(given, Mapping) or (key is None and {"role", "content"} <= set(given)):
            return None
        if key is not None and key not in given:
            raise InputError(f"input_messages_key is {key!r}, but the input has the keys {list(given)}.")
        return key or input_key_of(given, self._analysis.input_keys(self._lens))

    def _begin(self, context: ContextManager) -> ActiveRun:
        messages = [read_message(message) for message in self._asked]
        new = add_input(context, messages, stores=self._stores)
        unstored = [] if self._stores else [message for message in new if message.role == "user"]
        question, history_key = unstored[-1] if unstored else open_question(context), self._analysis.history_key
        if question is None:
            raise InputError("The input must end with a user message, or with the results of the last reply's calls.")
        options, home = self._settings.options, self._settings.session.home
        self._run = ActiveRun(context, self._lens, options, self._ids, home, question, self._key, history_key)
        enter_run(self._run)
        return self._run

    def _call(self) -> LangChainCall | None:
        """What the chain takes in its input, if anything: the history alone, or all the messages."""
        analysis, run = self._analysis, self._run
        if not analysis.starts_with_model:
            if analysis.starts_with_prompt and analysis.compiles_itself:
                return None
            if analysis.history_key is None and (analysis.compiles_itself or self._needs_no_history()):
                return None
        frame = Frame(question_follows=self._history_key() is not None)
        return LangChainCall(run.context, run.lens, run.options, frame=frame, question=run.question)

    def _with_history_key(self) -> Any:
        """A history-aware retriever rewrites the question only if its input has some history."""
        if not self._analysis.rewrites_question:
            return self._given
        given = self._given if isinstance(self._given, Mapping) else {INPUT_KEY: self._given}
        earlier = self._run.context.recent(2 + len(self._asked))[: -len(self._asked)]
        return {**given, "chat_history": to_langchain(list(filter(self._lens.messages.accepts, earlier)))}

    def _needs_no_history(self) -> bool:
        """A function with no limit and no key options is taken to read `current_context()`."""
        return self._key is not None and self._analysis.input_key is None and self._run.options.limit is None

    def _history_key(self) -> str | None:
        analysis = self._analysis
        if analysis.starts_with_model or self._key is None:
            return None
        takes_messages = analysis.input_key is not None or self._key == "messages"
        return analysis.history_key or (None if takes_messages else HISTORY_KEYS[0])

    def _model(self) -> Model:
        if self._analysis.starts_with_model:
            return model_after([self._analysis.chain], self.config, self._keywords)
        return model_after(self._analysis.models, self.config, {})

    def _input(self, call: LangChainCall) -> Any:
        self._handed = messages = FittedMessages(call)
        if self._key is None or self._analysis.starts_with_model:
            return messages
        return {**self._given, self._history_key() or self._key: list(messages)}
