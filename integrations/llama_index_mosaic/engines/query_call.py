"""The model call of one query."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Self

from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM
from llama_index.core.output_parsers import PydanticOutputParser
from llama_index.core.program.function_program import get_function_tool
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.types import PydanticProgramMode
from pydantic import BaseModel, PrivateAttr

from llama_index_mosaic._compat import added_text, uses_response_format
from llama_index_mosaic.models import LlamaIndexCall, Rendering, model_of
from mosaic import ContextManager, Message
from mosaic.adapters import Frame, Io, Settings
from mosaic.calls.templating import counted_as_text, tokens_of


class QueryCall(LlamaIndexCall):
    """One query's model call. The model's own system prompt joins the template's, so that a request has only one."""

    def __init__(
        self,
        context: ContextManager,
        settings: Settings,
        llm: LLM,
        template: BasePromptTemplate,
        frame: Frame,
        question: Message | None,
        output_cls: type[BaseModel] | None,
    ) -> None:
        self.llm = llm.model_copy(update={"system_prompt": None}) if llm.system_prompt else llm
        self.template = template
        self.rendering = Rendering(llm.messages_to_prompt, llm.completion_to_prompt)
        self.profile = model_of(llm)
        options = self.profile.complete(settings.options)
        frame = replace(frame, held_back=tokens_of(added_text(self.llm), options))
        # The output class is counted in the place where `structured_predict` will put it for this model.
        if output_cls and uses_response_format(llm):
            self.profile = self.profile._replace(response_format=output_cls)
        elif (
            output_cls
            and llm.metadata.is_function_calling_model
            and llm.pydantic_program_mode != PydanticProgramMode.LLM
        ):
            schema = get_function_tool(output_cls).metadata.to_openai_tool(skip_length_check=True)
            self.profile = self.profile._replace(tools=[schema])
        elif output_cls:
            instructions = PydanticOutputParser(output_cls).get_format_string(escape_json=False)
            frame = replace(frame, after=[*frame.after, Message("user", instructions)])
        if not llm.metadata.is_chat_model:
            options = counted_as_text(options, self.rendering)
        parts = {"system": llm.system_prompt, "question": question, "frame": frame}
        super().__init__(context, settings.lens, options, **parts)

    async def predict(self, io: Io) -> str:
        """Send the request, and return the text of the answer."""
        text: str = await self.send(lambda: io(partial(self.through, "predict"), partial(self.through, "apredict")))
        return text

    def through(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call one of the model's methods that take a template, such as `predict`, with the prompt as one."""
        template = _Finished(metadata={}, template_vars=[], kwargs={}, output_parser=None)
        llm, messages = self.request_to(self.llm)
        template._call = self
        template._messages = messages
        return getattr(llm, method)(*arguments, template, **keywords)


class _Finished(BasePromptTemplate):
    """A compiled prompt. It formats nothing, so braces in history and knowledge stay as they are."""

    _call: QueryCall = PrivateAttr()
    _messages: list[ChatMessage] = PrivateAttr()

    def partial_format(self, **kwargs: Any) -> Self:
        return self

    def format(self, llm: BaseLLM | None = None, **kwargs: Any) -> str:
        return self._call.rendering(self._call.prompt.messages)

    def format_messages(self, llm: BaseLLM | None = None, **kwargs: Any) -> list[ChatMessage]:
        return list(self._messages)

    def get_template(self, llm: BaseLLM | None = None) -> str:
        return self._call.template.get_template(llm)
