"""`with_limit`, and the methods of the LLM that it gives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar, Unpack

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ChatResponseAsyncGen, ChatResponseGen
from llama_index.core.llms import LLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.tools import BaseTool

from llama_index_mosaic.engines.query_call import QueryCall
from llama_index_mosaic.limit.list_call import ListCall, Send
from llama_index_mosaic.limit.templates import fitted_template
from llama_index_mosaic.limit.transcripts import with_shorter_chat
from mosaic import BudgetError, InputError
from mosaic.adapters import Io, LensLike, OptionKeywords, awaiting, blocking, finish
from mosaic.calls.lists.limited import Limited, limit_settings, limited
from mosaic.values import checks

L = TypeVar("L", bound=LLM)
Messages = Sequence[ChatMessage]


def with_limit(
    llm: L, *, limit: int | None = None, lens: LensLike | None = None, **options: Unpack[OptionKeywords]
) -> L:
    """Give an LLM a limit, so that every request of any engine or agent that uses it is fitted first.

    The messages of a call are the whole chat, as for `mosaic.fit`: they are not changed, and nothing is stored. Tools
    and an output class are counted. A request that the provider refuses as too long is sent once more, smaller.
    Of tools that would take over half of the limit, the likely ones are sent, and the model can load the others.

    A text for `complete` is cut only where it has a chat written into it, and gets no second try. `predict` and
    `complete` teach no usage. A tool that `find_tools` loaded stays for later calls only if the model then calls it.

    Under Mosaic's own engines and agent, the request is fitted once, by them, to the smaller of the two limits.
    Where they leave `model`, `counter` and `select_tools` open, they take them from here. Other options are theirs.

    Args:
        llm: Any of LlamaIndex's LLMs.
        limit: The tokens that a request may use. By default, the model's window, less room for its reply.
        lens: Which messages a request may see. By default, all.
        **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`.

    Returns:
        An LLM that stands wherever `llm` does, and is an instance of its class. `llm` itself stays without a limit.
        A call raises `BudgetError` if the system text, the tools and the question alone do not fit.

    Raises:
        InputError: `llm` is no LLM, or an option is unknown or not usable.
    """
    if not isinstance(llm, LLM):
        raise InputError(f"with_limit takes one of LlamaIndex's LLMs, such as OpenAI(...). Got {checks.brief(llm)}.")
    if isinstance(llm, StructuredLLM):
        return llm.model_copy(update={"llm": with_limit(llm.llm, limit=limit, lens=lens, **options)})
    mixin = LimitedToolLLM if isinstance(llm, FunctionCallingLLM) else LimitedLLM
    return limited(llm, mixin, limit_settings(limit, lens, options))


class LimitedLLM(Limited):
    """The methods by which an LLM is sent messages, a text or a template. All its others lead to these."""

    __slots__ = ()

    # Messages

    def chat(self, messages: Messages, **kwargs: Any) -> ChatResponse:
        return finish(self._reply(blocking, messages, _tools_in(kwargs), _by_messages("chat", kwargs), kwargs))

    async def achat(self, messages: Messages, **kwargs: Any) -> ChatResponse:
        return await self._reply(awaiting, messages, _tools_in(kwargs), _by_messages("achat", kwargs), kwargs)

    def stream_chat(self, messages: Messages, **kwargs: Any) -> ChatResponseGen:
        return self._pieces(messages, _tools_in(kwargs), _by_messages("stream_chat", kwargs), kwargs)

    async def astream_chat(self, messages: Messages, **kwargs: Any) -> ChatResponseAsyncGen:
        return await self._apieces(messages, _tools_in(kwargs), _by_messages("astream_chat", kwargs), kwargs)

    # Texts

    def complete(self, prompt: str, *args: Any, **kwargs: Any) -> Any:
        return self.unlimited.complete(finish(self._text(blocking, prompt)), *args, **kwargs)

    async def acomplete(self, prompt: str, *args: Any, **kwargs: Any) -> Any:
        return await self.unlimited.acomplete(await self._text(awaiting, prompt), *args, **kwargs)

    def stream_complete(self, prompt: str, *args: Any, **kwargs: Any) -> Any:
        return self.unlimited.stream_complete(finish(self._text(blocking, prompt)), *args, **kwargs)

    async def astream_complete(self, prompt: str, *args: Any, **kwargs: Any) -> Any:
        return await self.unlimited.astream_complete(await self._text(awaiting, prompt), *args, **kwargs)

    # Templates. Their variables say which text was retrieved, and so may be cut.

    def predict(self, prompt: BasePromptTemplate, **variables: Any) -> str:
        return finish(finish(self._template(blocking, prompt, variables)).predict(blocking))

    async def apredict(self, prompt: BasePromptTemplate, **variables: Any) -> str:
        call = await self._template(awaiting, prompt, variables)
        return await call.predict(awaiting)

    def stream(self, prompt: BasePromptTemplate, **variables: Any) -> Any:
        call = finish(self._template(blocking, prompt, variables))
        return call.stream(partial(call.through, "stream"))

    async def astream(self, prompt: BasePromptTemplate, **variables: Any) -> Any:
        call = await self._template(awaiting, prompt, variables)
        return call.astream(partial(call.through, "astream"))

    def structured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **variables: Any) -> Any:
        call = finish(self._template(blocking, prompt, variables, output_cls))
        send = partial(call.through, "structured_predict", output_cls, llm_kwargs=llm_kwargs)
        return finish(call.send(lambda: blocking(send, None)))

    async def astructured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **variables: Any) -> Any:
        call = await self._template(awaiting, prompt, variables, output_cls)
        return await call.send(partial(call.through, "astructured_predict", output_cls, llm_kwargs=llm_kwargs))

    def stream_structured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **variables: Any) -> Any:
        call = finish(self._template(blocking, prompt, variables, output_cls))
        return call.stream(partial(call.through, "stream_structured_predict", output_cls, llm_kwargs=llm_kwargs))

    async def astream_structured_predict(
        self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **variables: Any
    ) -> Any:
        call = await self._template(awaiting, prompt, variables, output_cls)
        return call.astream(partial(call.through, "astream_structured_predict", output_cls, llm_kwargs=llm_kwargs))

    async def _text(self, io: Io, text: str) -> str:
        """A text that fits. It is all question, so only a chat that is written into it can be cut."""
        try:
            await self._fitted(io, [ChatMessage(text)], (), {})
        except BudgetError:
            shorter = await with_shorter_chat(io, text, self.unlimited, self.mosaic_settings)
            if shorter is None:
                raise
            return shorter
        return text

    async def _template(
        self, io: Io, template: BasePromptTemplate, variables: dict[str, Any], output_cls: Any = None
    ) -> QueryCall:
        return await fitted_template(io, self.unlimited, self.mosaic_settings, template, variables, output_cls)

    async def _fitted(self, io: Io, messages: Messages, tools: Sequence[Any], keywords: dict[str, Any]) -> ListCall:
        return await ListCall.fitted(io, messages, self.unlimited, self.mosaic_settings, tools, keywords)

    async def _reply(
        self, io: Io, messages: Messages, tools: Sequence[Any], send: Send, keywords: dict[str, Any]
    ) -> ChatResponse:
        call = await self._fitted(io, messages, tools, keywords)
        sending = partial(call.sent_by, send)
        while True:
            response: ChatResponse = await call.send(lambda: io(sending, sending))
            if not call.goes_on_after(response):
                return response

    def _pieces(
        self, messages: Messages, tools: Sequence[Any], send: Send, keywords: dict[str, Any]
    ) -> ChatResponseGen:
        """A stream. Its request is fitted at once, so that `BudgetError` is raised to the caller and not the reader."""
        call = finish(self._fitted(blocking, messages, tools, keywords))

        def pieces() -> ChatResponseGen:
            last = None
            for last in call.stream(partial(call.sent_by, send)):
                yield last
            if last and call.goes_on_after(last):
                yield from pieces()

        return pieces()

    async def _apieces(
        self, messages: Messages, tools: Sequence[Any], send: Send, keywords: dict[str, Any]
    ) -> ChatResponseAsyncGen:
        call = await self._fitted(awaiting, messages, tools, keywords)

        async def pieces() -> ChatResponseAsyncGen:
            last = None
            async for last in call.astream(partial(call.sent_by, send)):
                yield last
            if last and call.goes_on_after(last):
                async for piece in pieces():
                    yield piece

        return pieces()


class LimitedToolLLM(LimitedLLM):
    """The further methods of an LLM that calls functions."""

    __slots__ = ()

    def chat_with_tools(self, *args: Any, **kwargs: Any) -> ChatResponse:
        return finish(self._reply(blocking, *_with_tools("chat_with_tools", *args, **kwargs), kwargs))

    async def achat_with_tools(self, *args: Any, **kwargs: Any) -> ChatResponse:
        return await self._reply(awaiting, *_with_tools("achat_with_tools", *args, **kwargs), kwargs)

    def stream_chat_with_tools(self, *args: Any, **kwargs: Any) -> ChatResponseGen:
        return self._pieces(*_with_tools("stream_chat_with_tools", *args, **kwargs), kwargs)

    async def astream_chat_with_tools(self, *args: Any, **kwargs: Any) -> ChatResponseAsyncGen:
        return await self._apieces(*_with_tools("astream_chat_with_tools", *args, **kwargs), kwargs)


def _by_messages(method: str, keywords: dict[str, Any]) -> Send:
    return lambda llm, messages, _: getattr(llm, method)(messages, **keywords)


def _tools_in(keywords: dict[str, Any]) -> Sequence[Any]:
    """The schemas that a caller gives to `chat` itself, in its provider's form."""
    tools = keywords.get("tools") or ()
    return tools.get("tools", ()) if isinstance(tools, dict) else tools  # Bedrock's are inside a configuration


def _with_tools(
    method: str,
    /,
    tools: Sequence[BaseTool],
    user_msg: str | ChatMessage | None = None,
    chat_history: Messages | None = None,
    *args: Any,
    **keywords: Any,
) -> tuple[Messages, Sequence[Any], Send]:
    """Sort the arguments of `chat_with_tools` into the messages, the tools, and a way to send the rest."""
    messages = list(chat_history or ())
    if user_msg:
        messages.append(ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg)

    def send(llm: Any, fitted: list[ChatMessage], chosen: list[BaseTool]) -> Any:
        if args:
            return getattr(llm, method)(chosen, None, fitted, *args, **keywords)
        return getattr(llm, method)(chosen, chat_history=fitted, **keywords)

    return messages, tools, send
