"""A `BaseMemory` for stock engines and agents."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable, Sequence, Sized
from dataclasses import replace
from typing import Any, Self, Unpack

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory, BaseMemoryBlock
from pydantic import PrivateAttr, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from llama_index_mosaic.callers import memory_of_starting_run, watch_callers
from llama_index_mosaic.conversion.messages import from_llama, from_llama_index, to_llama_index
from llama_index_mosaic.knowledge import take_nodes
from llama_index_mosaic.memory.binding import Binding
from llama_index_mosaic.memory.blocks import Blocks, flush_again_from
from llama_index_mosaic.memory.handed_out import HandedOut
from llama_index_mosaic.memory.saving import dump, load
from llama_index_mosaic.memory.stock_arguments import translated
from llama_index_mosaic.models import LlamaIndexCall, model_of, with_default_limit
from mosaic import ContextManager, InputError, Lens, Message, Report, Store, TransactionError
from mosaic.adapters import (
    Frame,
    Io,
    LensLike,
    OptionKeywords,
    Options,
    Session,
    Settings,
    Turn,
    awaiting,
    blocking,
    finish,
)
from mosaic.calls.templating import tokens_of
from mosaic.store.erasures import watch_of
from mosaic.turns.questions import open_question
from mosaic.turns.syncing import add_in_turns, clear_messages, split_system
from mosaic.turns.working_copies import draft_of, with_read_only_memories
from mosaic.values import checks
from mosaic.values.messages import leading_system

_KEYWORDS = ("token_limit", "lens", "store", "session_id", "user_id", "context", "chat_history", "llm", "memory_blocks")


class MosaicMemory(BaseMemory):
    """A memory that keeps a whole chat, and hands out what fits: recent messages, recalled ones and the slots.

    The chat is `session_id` in `store`, or `context`, or else the memory's own. A memory that was given none of
    these, and no history, serves running turns instead if it is first used in one.

    The limit covers `SimpleChatEngine`'s system prompt, but not other engines' nodes or an agent's system prompt, tools
    and steps. When a `ReActAgent` cannot parse a reply it repeats the question, so that request has two user messages
    in a row. LlamaIndex's own agents drop an empty `chat_history` before any memory sees it, so give each user a
    memory. The system text of a list that is given to `set` is sent until the next `set`.

    If an LLM from `with_limit` must cut the latest history from `get`, it makes its request from this chat, with this
    lens and these options. Its limit then takes the place of `token_limit`, and it writes no summary.

    Without a store, a second workflow `Context` from the same JSON, or one from an older JSON, is a separate chat. In
    another process, a lens that had a function raises an error until `configure` restores it, and a missing `embed`,
    `summarizer` or `counter` logs a warning.

    Args:
        token_limit: The tokens that history and the question may use. By default, the window of `llm`, or 30,000.
        lens: What a request may hold. By default, everything.
        store: The store that keeps the chat.
        session_id: The chat's id. By default, a new one.
        user_id: The user that the chat belongs to.
        context: A context that holds the chat, in place of a store.
        chat_history: The messages that an empty chat starts with. Of a chat that has some, it replaces only the
            system text, and only for this memory.
        llm: The model whose tokenizer counts, and whose window is the default limit.
        memory_blocks: LlamaIndex's memory blocks. They are read for each request, and get what leaves the window.
        **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`. Of the
            stock memories' keywords, `tokenizer_fn` counts, and those that tune them are accepted with no effect.

    Raises:
        InputError: If an argument is unknown or not valid, or both `store` and `context` are given.
    """

    token_limit: int | None = None
    session_id: str
    _binding: Binding = PrivateAttr()

    def __init__(
        self,
        *,
        token_limit: int | None = None,
        lens: LensLike | None = None,
        store: Store | None = None,
        session_id: str | int | uuid.UUID | None = None,
        user_id: str | int | uuid.UUID | None = None,
        context: ContextManager | None = None,
        chat_history: list[ChatMessage] | None = None,
        llm: LLM | None = None,
        memory_blocks: Sequence[BaseMemoryBlock[Any]] | None = None,
        **options: Any,
    ) -> None:
        options.pop("class_name", None)
        saved = options.pop("saved", None)
        options = translated(options)
        checks.known_keys("options", options, (*_KEYWORDS, *OptionKeywords.__annotations__))
        settings = Settings.of(context, lens, None, options)
        limited = replace(settings.options, limit=token_limit)
        if llm is not None:
            limited = model_of(llm).complete(limited)
            settings = Settings.of(context, lens, None, {**options, "model": limited.model})
            token_limit = limited.usable + settings.options.reserve
        chat_id = uuid.uuid4().hex if session_id is None else checks.name("session_id", str(session_id))
        super().__init__(token_limit=token_limit, session_id=chat_id)  # type: ignore[call-arg]
        watch_callers()
        if saved is not None:
            self._binding = load(saved, chat_id)
            self.configure(lens, **options)
            return
        _check_store(store, context)
        home = store or context
        owns_chat = home is None
        if owns_chat and (session_id is not None or chat_history):  # it is one chat, so it serves no running turns
            home = ContextManager()
        self._binding = Binding(Session(home, chat_id, user=user_id), chat_id, owns_chat, settings)
        self._binding.blocks = Blocks(memory_blocks, chat_id)
        is_unnamed = owns_chat and session_id is None
        if is_unnamed:
            self._binding.mark_unnamed(())
        if chat_history:
            self._start_with(chat_history)

    def _start_with(self, history: list[ChatMessage]) -> None:
        with self._binding.session.turn(advance=False) as context:
            if context.recent(1):  # a stored chat has gone on from there
                self._binding.recent.system = leading_system(map(from_llama, history))
            else:
                add_in_turns(context, from_llama_index(history))
        if self._binding.is_unnamed:
            self._binding.mark_unnamed([message.id for message in self.context.all_messages()])

    @classmethod
    def from_defaults(cls, *args: Any, **kwargs: Any) -> Self:
        """Make a memory from `kwargs`, which are the constructor's keywords. `args` raise `InputError`."""
        if args:  # the stock memories disagree on what comes first
            raise InputError("MosaicMemory takes its arguments by name, such as session_id= or chat_history=.")
        return cls(**kwargs)

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex saves the memory."""
        return "MosaicMemory"

    # Mosaic's side

    @property
    def context(self) -> ContextManager:
        """The chat, with its slots. If it is in a store, this is for reading: write in `turn()`."""
        return self._binding.session.read()

    @property
    def report(self) -> Report | None:
        """The report of the last request that was made from this memory, or `None` before the first."""
        try:
            prompt = self._binding.recent.prompt
        except TransactionError:  # it serves running turns, and there is none here
            return None
        return prompt.report if prompt else None

    def turn(self, *, again: bool | str = False) -> Turn:
        """Make one atomic turn. What an engine or agent puts into the memory meanwhile is part of it.

        Args:
            again: True to take the place of the last turn, or a message's id to take the place of that message's turn
                and all later ones.

        Returns:
            The turn, for `with` or `async with`, which gives its context.

        Raises:
            InputError: If `again` is asked of a chat that is in no store.
        """
        return self._binding.session.turn(again=again, by_user=True)

    def configure(self, lens: LensLike | None = None, **options: Unpack[OptionKeywords]) -> None:
        """Set the lens or options, such as the functions and models that a trip through JSON leaves behind.

        Args:
            lens: The new lens, or `None` to keep the present one.
            **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`.

        Raises:
            InputError: If the lens or an option is not valid.
        """
        binding = self._binding
        binding.settings = Settings.of(None, lens, None, options).over(binding.settings)
        binding.missing -= {*options}
        if lens is not None:
            binding.missing -= {"lens"}

    # LlamaIndex's side

    @property
    def tokenizer_fn(self) -> Callable[[str], Sized]:
        """A function whose result is as long as a text's tokens. `SimpleChatEngine` measures its prompt with it."""
        return lambda text: range(tokens_of(text, self._binding.settings.options))

    def get(self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any) -> list[ChatMessage]:
        """Compile the history for a request.

        Args:
            input: The question, which decides what is recalled. If it is not stored yet, room is left for it.
            initial_token_count: The tokens to leave for what the caller adds, such as a system prompt.
            **kwargs: Ignored.

        Returns:
            New message objects that fit the limit.

        Raises:
            BudgetError: If what is required does not fit.
        """
        return finish(self._get(blocking, input, initial_token_count))

    async def aget(self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any) -> list[ChatMessage]:
        """The async form of `get`."""
        return await self._get(awaiting, input, initial_token_count)

    def get_all(self) -> list[ChatMessage]:
        """Return every stored message as it was given, after any system text that came with the last `set`."""
        return self._all_of(self.context)

    async def aget_all(self) -> list[ChatMessage]:
        """The async form of `get_all`."""
        return self._all_of(await self._binding.session.aread())

    def put(self, message: ChatMessage) -> None:
        """Store `message`. A user's message starts the next turn."""
        self.put_messages([message])

    async def aput(self, message: ChatMessage) -> None:
        """The async form of `put`."""
        await self.aput_messages([message])

    def put_messages(self, messages: list[ChatMessage]) -> None:
        """Store `messages`, all or none. Each question starts a turn."""
        new = from_llama_index(messages)
        with self._turn_for(new) as context:
            add_in_turns(context, self._binding.recent.with_record(context, new))

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        """The async form of `put_messages`."""
        new = from_llama_index(messages)
        async with self._turn_for(new) as context:
            add_in_turns(context, self._binding.recent.with_record(context, new))

    def set(self, messages: list[ChatMessage]) -> None:
        """Store what is new in a history, after rewinding the chat to where the history departs from it, if it does.

        Args:
            messages: The history. Its opening system text is not stored, and is sent until the next `set`.

        Raises:
            InputError: If nothing shows where the history belongs in the chat, which is then unchanged.
        """
        given = self._as_whole_chat(messages)
        recent = self._binding.recent
        with self._binding.session.turn(advance=False) as context:
            recent.system = recent.take_history(context, given)

    async def aset(self, messages: list[ChatMessage]) -> None:
        """The async form of `set`."""
        given = self._as_whole_chat(messages)
        recent = self._binding.recent
        async with self._binding.session.turn(advance=False) as context:
            recent.system = recent.take_history(context, given)

    def reset(self) -> None:
        """Delete the messages. Slots stay."""
        with self._binding.session.turn(advance=False) as context:
            self._forget(context)

    async def areset(self) -> None:
        """The async form of `reset`."""
        async with self._binding.session.turn(advance=False) as context:
            self._forget(context)

    # Copies

    @model_serializer(mode="wrap")
    def custom_model_dump(self, handler: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        """What `model_dump()` gives. A chat that has internal slots is left out, since tracers call it."""
        return {**handler(self), "saved": dump(self._binding, with_secrets=False), "class_name": self.class_name()}

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        """Return JSON data for `from_dict`, with the whole chat unless a store keeps it. `kwargs` are ignored."""
        fields = {"token_limit": self.token_limit, "session_id": self.session_id, "class_name": self.class_name()}
        return {**fields, "saved": dump(self._binding, with_secrets=True)}

    def __deepcopy__(self, memo: object = None) -> Self:
        return self.__copy__()  # a workflow goes on with its copy, and the user with the original

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)

    def _settings_for(self, llm: LLM, own: Settings) -> tuple[Lens, Options]:
        """The lens and options for an engine or agent. Its model's window caps the limit that it takes from here."""
        base = self._binding.complete_settings()
        settings = own.over(replace(base, options=replace(base.options, limit=self.token_limit)))
        return settings.lens, model_of(llm).complete(settings.options, within_window=own.options.limit is None)

    def _is_chat_of(self, other: BaseMemory) -> bool:
        """Whether another memory holds the same chat as this one."""
        if not isinstance(other, MosaicMemory) or self.session_id != other.session_id:
            return False
        home = self._binding.session.home
        other_home = other._binding.session.home
        if isinstance(home, Store) or isinstance(other_home, Store):
            return isinstance(home, Store) and isinstance(other_home, Store) and home.key == other_home.key
        # A context of the caller's comes back from JSON in another process as the memory's own.
        return self._binding.owns_chat or other._binding.owns_chat or home is other_home

    def _check_given_for(self, held: BaseMemory) -> None:
        """Refuse a run that was given this memory, if its `Context` holds another chat. LlamaIndex would use that."""
        if not self._is_chat_of(held):
            raise InputError("This Context belongs to another chat than memory=. Give each chat a Context of its own.")

    def _note_given(self, messages: Sequence[Message], *, is_all: bool = False) -> None:
        """Check and note the messages that a caller is about to store."""
        given = memory_of_starting_run()
        if isinstance(given, MosaicMemory) and not given._binding.is_unnamed:
            given._check_given_for(self)
        self._binding.note_given(messages, is_all=is_all)

    def _check_holds(self, context: ContextManager | None) -> None:
        """Refuse an engine's or agent's context that is not this memory's."""
        if context is not None and context is not self._binding.session.home:
            raise InputError("The memory holds the chat, so pass context= to MosaicMemory instead.")

    def _all_of(self, context: ContextManager) -> list[ChatMessage]:
        messages = context.all_messages()
        if system := self._binding.recent.system:
            _, rest = split_system(messages, is_input=False)
            messages = [*system, *rest]
        return to_llama_index(messages)

    def _as_whole_chat(self, messages: list[ChatMessage]) -> list[Message]:
        given = from_llama_index(messages)
        self._note_given(given, is_all=True)
        return given

    def _turn_for(self, arriving: Sequence[Message]) -> Turn:
        """The turn for messages that are being put. One that starts with a question is the chat's next."""
        self._note_given(arriving)
        questions = [message for message in arriving if message.role == "user"]
        if questions:
            recent = self._binding.recent
            recent.put_first = questions[-1].content != recent.announced
            recent.announced = None
        return self._binding.session.turn(advance=bool(arriving) and arriving[0].role == "user")

    def _forget(self, context: ContextManager) -> None:
        if context.recent(1):
            clear_messages(context)
            flush_again_from(context, 0)
        recent = self._binding.recent
        recent.forget_requests()
        recent.system = ()

    async def _get(self, io: Io, asked: str | None, held_back: int) -> list[ChatMessage]:
        """The history for a request that the caller completes.

        A retrieval engine appends the question itself, even a stored one that it asks again after a failure. An agent
        passes its stored question at every step, and appends nothing.
        """
        checks.whole_number("initial_token_count", held_back)
        settings = self._binding.complete_settings()
        recent = self._binding.recent
        turn = self._binding.session.turn(advance=False)
        context = await io(turn.open, turn.aopen)
        stored = open_question(context) if recent.put_first else None
        question = None if stored and stored.content == asked else asked
        recent.announced = question
        recent.put_first = question is None
        frame = Frame(question_follows=question is not None, held_back=held_back, replaces_system=bool(recent.system))
        with draft_of(context, next_turn=frame.question_follows) as draft:
            take_nodes(draft, [], settings.lens)  # the engine sends its nodes itself
            unstored = None if question is None else Message("user", question)
            remembered = await self._binding.blocks.fill(io, draft, settings.lens, unstored)
            frame = replace(frame, before=[*recent.system, *remembered])
            options = with_default_limit(settings.options, self.token_limit)
            call = await LlamaIndexCall(draft, settings.lens, options, question=question, frame=frame).fit(io)
        await self._binding.blocks.flush(io, context, call, settings.lens)
        # Copies, since the turn's own watch ends with it, and the draft would keep a turn that is served alive.
        watch = copy.copy(watch_of(draft)) if isinstance(self._binding.session.home, Store) else None
        history = HandedOut(with_read_only_memories(draft), settings, call.prompt.messages, watch)
        await io(turn.commit, turn.acommit)
        recent.note_handed_out(call)
        recent.history = history
        return history.messages(is_for_a_template=frame.question_follows)


def _check_store(store: object, context: object) -> None:
    if store is not None and not isinstance(store, Store):
        raise InputError(
            f"store must be a mosaic.Store, such as Store('sqlite:///chats.db'). Got {type(store).__name__}."
        )
    if store is not None and context is not None:
        raise InputError("A chat is kept in a store or in a context. Pass one of store= and context=.")
