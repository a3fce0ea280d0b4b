"""Memory for the plain OpenAI client: a whole adapter, built on the public names and `mosaic.adapters` alone."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from mosaic import Message, Store, from_openai
from mosaic.adapters import Io, Model, ModelCall, Session, Settings, Turn, awaiting, blocking, finish, running


class OpenAIMemory:
    """Chats with a model. Each call fits the limit, and stores its turn or nothing.

    Args:
        client: An `OpenAI` client, or an `AsyncOpenAI` one for `achat`.
        model: The model's name.
        store: Where the chats are kept. By default, in memory.
        limit: The tokens that a request may use.
        system: The system text of every request.
        lens: What a request may hold. By default, everything.
        **options: Other options, as for `ContextManager.compile`.
    """

    def __init__(
        self,
        client: Any,
        model: str,
        store: Store | None = None,
        *,
        limit: int,
        system: str | None = None,
        lens: Any = None,
        **options: Any,
    ) -> None:
        self._create = client.chat.completions.create
        self._model = Model(model)
        self._system = system
        self._settings = Settings.of(None, lens, limit, options)
        self._session = Session(store, own_store=True)

    def chat(self, text: str, chat_id: str | None = None) -> str:
        """The reply to `text`. Inside `with store.turn(...)`, the chat's id may be left out."""
        return finish(self._chat(blocking, text, chat_id))

    async def achat(self, text: str, chat_id: str | None = None) -> str:
        """The async form of `chat`."""
        return await self._chat(awaiting, text, chat_id)

    def stream(self, text: str, chat_id: str | None = None) -> Iterator[str]:
        """The reply in pieces. The turn is stored after the last one."""
        turn = self._turn(chat_id)
        call = finish(self._begin(blocking, turn, text))
        pieces = []
        options = {"stream": True, "stream_options": {"include_usage": True}}
        with closing(call.stream(lambda: iter(self._send(call, **options)))) as chunks:
            for chunk in chunks:
                if chunk.usage:
                    call.record_usage(chunk.usage.prompt_tokens)
                piece = chunk.choices[0].delta.content if chunk.choices else None
                if piece:
                    pieces.append(piece)
                    yield piece
        call.context.add_message("assistant", "".join(pieces))
        turn.commit()

    async def _chat(self, io: Io, text: str, chat_id: str | None) -> str:
        """One flow for both `chat` and `achat`: `io` picks the sync or the async form of each step."""
        turn = self._turn(chat_id)
        call = await self._begin(io, turn, text)
        completion = await call.send(lambda: io(self._send, self._send, call))
        (reply,) = from_openai([completion.choices[0].message])
        call.context.add_messages([reply])
        if completion.usage:
            call.record_usage(completion.usage.prompt_tokens)
        await io(turn.commit, turn.acommit)
        return reply.content

    def _turn(self, chat_id: str | None) -> Turn:
        is_in_a_turn = self._session.running(chat_id) is not None
        return self._session.turn(chat_id, advance=not is_in_a_turn)

    async def _begin(self, io: Io, turn: Turn, text: str) -> ModelCall:
        """Store the question in the turn, and fit the request. A turn that is dropped stores nothing."""
        context = await io(turn.open, turn.aopen)
        context.add_messages([Message("user", text)])
        call = ModelCall(context, self._settings.lens, self._settings.options, system=self._system)
        with running(context):
            return await call.fit(io, self._model)

    def _send(self, call: ModelCall, **options: Any) -> Any:
        return self._create(model=self._model.name, messages=call.prompt.to_openai(), **options)
