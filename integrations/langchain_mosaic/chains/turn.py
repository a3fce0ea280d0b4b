"""One call of a chain as a turn: what the chain is given, and what is stored of its output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langchain_mosaic._compat import graph_thread_id
from langchain_mosaic.calls.finding import ChainCall
from langchain_mosaic.calls.models import FittedMessages, LangChainCall
from langchain_mosaic.calls.running_tools import is_in_a_tool_of
from langchain_mosaic.calls.runs import (
    INPUT_KEY,
    LENS_KEY,
    ActiveRun,
    chat_id_in,
    current_run,
    enter_run,
    ids_in,
    lens_in,
    user_in,
)
from langchain_mosaic.chains.analysis import ChainAnalysis
from langchain_mosaic.chains.exchange import (
    input_key_of,
    input_messages,
    output_messages,
    reply_so_far,
    without_echo,
)
from langchain_mosaic.chains.structure import model_after
from langchain_mosaic.conversion.chunks import graph_messages, joined
from langchain_mosaic.conversion.messages import read_message, to_langchain
from langchain_mosaic.prompts.variables import HISTORY_KEYS
from langchain_mosaic.retrieval.feed import Feed
from mosaic import ContextManager, InputError, Lens, Message
from mosaic.adapters import (
    Frame,
    Io,
    Model,
    Options,
    Session,
)
from mosaic.turns.questions import open_question, question_in
from mosaic.turns.syncing import reconcile, split_system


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
    has_checkpointer: bool
    """Whether the chain is a graph that needs a `thread_id` of its own."""

    def check_lens(self, lens: Lens) -> None:
        """Raise if the chain retrieves, and under this lens no step would see what it finds."""
        if self.feed:
            self.analysis.require_knowledge(lens, self.feed.names)
        elif self.analysis.feeds_knowledge:
            self.analysis.require_knowledge(lens, ())


class ChainTurn:
    """One call's turn. `open` it, run the chain on the result with `config`, `answer` and `commit`; or else `close`."""

    _run: ActiveRun
    _has_begun = False

    def __init__(self, settings: ChainSettings, given: Any, config: RunnableConfig, keywords: dict[str, Any]) -> None:
        self._settings = settings
        self._analysis = settings.analysis
        self._given = given
        self._keywords = keywords
        self._lens = lens_in(config, settings.lens)
        settings.check_lens(self._lens)
        configurable = config.get("configurable", {})
        passed_on = {key: value for key, value in configurable.items() if key != LENS_KEY}
        self.config: RunnableConfig = {**config, "configurable": passed_on}

        self._input_key = self._find_input_key()
        self._asked = input_messages(given if self._input_key is None else given[self._input_key])
        self._handed: Sequence[BaseMessage] = self._asked
        self._system, self._messages = split_system(list(map(read_message, self._asked)), is_input=True)
        self._brings_results = all(message.role == "tool" for message in self._messages)

        self._ids = ids_in(configurable)
        enclosing = current_run()
        is_in_its_graph = str(graph_thread_id(configurable)) == str(self._ids.get("thread_id"))
        chat_id = chat_id_in(self._ids, enclosing, is_thread_a_graphs=is_in_its_graph or settings.has_checkpointer)
        running = settings.session.running(chat_id)
        # Inside another call on the same chat, that one stores the question and the reply.
        is_nested = enclosing and (running is enclosing.context or enclosing.keeps(settings.session.home, self._ids))
        self._stores = not is_nested
        begins_a_turn = self._stores and not (self._brings_results or running)
        user = user_in(configurable, keywords.get("context"))
        self._new_turn = partial(settings.session.turn, chat_id, user=user)
        self._turn = self._new_turn(advance=begins_a_turn)

    async def open(self, io: Io) -> Any:
        """Begin the turn, retrieve for its question, and return the input for the chain."""
        context = await io(self._turn.open, self._turn.aopen)
        if self._stores and not self._brings_results and is_in_a_tool_of(context):
            # It is a helper, whose exchange must not land between the chat's call and its result.
            self._turn.abandon()
            self._stores = False
            self._turn = self._new_turn(advance=False)
            context = await io(self._turn.open, self._turn.aopen)
        run = self._begin(context)
        if self._settings.feed and run.question and not self._brings_results:
            await self._settings.feed.fill(io, run, run.question.content, self.config)
        if not self._takes_chat_as_input():
            return self._own_input()
        frame = run.framed(Frame(question_follows=self._history_key() is not None))
        call = ChainCall(run.context, run.lens, run.options, frame=frame, question=run.question)
        return self._input_with(await call.fit(io, self._model()))

    def commit(self) -> None:
        self._turn.commit()

    async def acommit(self) -> None:
        await self._turn.acommit()

    def close(self) -> None:
        self._turn.abandon()

    def answer(self, output: Any) -> None:
        """Add the chain's output to the turn."""
        if self._stores:
            messages = output_messages(output, self._settings.output_key, self._run.replies)
            new = without_echo(messages, self._handed)
            self._run.context.add_messages([self._run.to_store(read_message(message)) for message in new])

    async def store(self, io: Io, chunks: Sequence[Any]) -> None:
        """Add a streamed output to the turn, and commit."""
        self.answer(self._output_of(chunks))
        await io(self.commit, self.acommit)

    async def store_stopped(self, io: Io, chunks: Sequence[Any]) -> None:
        """Commit a turn whose stream was stopped: its question, and as much of the reply as had come."""
        if not (self._settings.keeps_stopped and self._has_begun):
            return
        self.answer(reply_so_far(self._output_of(chunks), self._settings.output_key))
        await io(self.commit, self.acommit)

    def _output_of(self, chunks: Sequence[Any]) -> Any:
        return graph_messages(chunks) or joined(chunks, cumulative=self._analysis.streams_cumulatively)

    def _find_input_key(self) -> str | None:
        """Return the key of the question in the input, or None if the input is itself the question."""
        given = self._given
        if not isinstance(given, Mapping):
            return None
        key = self._analysis.input_key
        if key is None and "role" in given and "content" in given:  # one message, as a dict
            return None
        if key is not None and key not in given:
            raise InputError(f"input_messages_key is {key!r}, but the input has the keys {list(given)}.")
        return key or input_key_of(given, self._analysis.input_keys(self._lens))

    def _begin(self, context: ContextManager) -> ActiveRun:
        """Add the input to the chat, and make this call the running one."""
        asked = [message for message in self._messages if message.role == "user"]
        if self._stores:
            reconcile(context, self._messages, is_input=True)
        if asked and not self._stores:
            question: Message | None = question_in(context, asked[-1])
        else:
            question = open_question(context)
        if question is None:
            raise InputError("The input must end with a user message, or with the results of the last reply's calls.")
        self._run = ActiveRun(
            context,
            self._lens,
            self._settings.options,
            ids=self._ids,
            home=self._settings.session.home,
            question=question,
            system=self._system,
            input_key=self._input_key,
            history_key=self._analysis.history_key,
        )
        enter_run(self._run)
        self._has_begun = True
        return self._run

    def _takes_chat_as_input(self) -> bool:
        """Whether the chain is handed compiled messages, and does not get the chat from the running turn."""
        analysis = self._analysis
        if analysis.starts_with_model:
            return True
        if analysis.starts_with_prompt and analysis.compiles_itself:
            return False
        if analysis.history_key is not None:
            return True
        # A function of a dict, with no limit and no key options, is taken to read `current_context()`.
        reads_context = self._input_key is not None and analysis.input_key is None and self._run.options.limit is None
        return not (analysis.compiles_itself or reads_context)

    def _own_input(self) -> Any:
        """Return the input for a chain that gets the chat from the running turn."""
        if not self._analysis.rewrites_question:
            return self._given
        # A history-aware retriever rewrites the question only if its input has some history.
        given = self._given if isinstance(self._given, Mapping) else {INPUT_KEY: self._given}
        last_exchange = self._run.context.recent(2 + len(self._messages))[: -len(self._messages)]
        visible = [message for message in last_exchange if self._lens.messages.accepts(message)]
        return {**given, "chat_history": to_langchain(visible)}

    def _history_key(self) -> str | None:
        """Return the input's key for history, or None if history and question go together."""
        analysis = self._analysis
        if analysis.starts_with_model or self._input_key is None:
            return None
        if analysis.history_key:
            return analysis.history_key
        if analysis.input_key is not None or self._input_key == "messages":
            return None
        return HISTORY_KEYS[0]

    def _model(self) -> Model:
        if self._analysis.starts_with_model:
            return model_after([self._analysis.chain], self.config, self._keywords)
        return model_after(self._analysis.models, self.config, {})

    def _input_with(self, call: LangChainCall) -> Any:
        """Return the input for a chain that is handed the call's messages."""
        messages = FittedMessages(call)
        self._handed = messages
        if self._input_key is None or self._analysis.starts_with_model:
            return messages
        return {**self._given, self._history_key() or self._input_key: list(messages)}
