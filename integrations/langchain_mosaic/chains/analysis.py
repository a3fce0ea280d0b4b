"""How a chain gets its chat: through its prompts, as the messages for its model, or in its input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.output_parsers import BaseCumulativeTransformOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableAssign, RunnableBranch, RunnableLambda

from langchain_mosaic._compat import DOCUMENT_STUFFING, HISTORY_AWARE_RETRIEVER, RETRIEVAL
from langchain_mosaic.calls.runs import INPUT_KEY
from langchain_mosaic.chains.rewiring import Step, first_step, has_step_named, is_model, leaves, rewired
from langchain_mosaic.prompts.formatting import (
    HISTORY_KEYS,
    KNOWLEDGE_KEY,
    history_variable,
    input_variable,
    placeholders_of,
)
from langchain_mosaic.prompts.templates import BudgetedPrompt, settings_of
from langchain_mosaic.steps import FeedKnowledge, MosaicRetriever
from mosaic import InputError, Lens
from mosaic.calls.retrieval import require_knowledge
from mosaic.lenses import EVERYTHING, as_lens

Template = BasePromptTemplate[Any]


class HasMemory:
    """A step that finds its own chat."""


class ChainAnalysis:
    """What a chain is made of, and in `chain` a copy of it whose prompts and models take part in the budget."""

    def __init__(self, chain: Step, input_key: str | None, history_key: str | None) -> None:
        self.input_key, self.history_key = input_key, history_key
        steps = list(leaves(chain))
        self.starts_with_model = is_model(first_step(chain))
        self.starts_with_prompt = isinstance(first_step(chain), BasePromptTemplate)
        self.models = [step for step in steps if is_model(step)]
        self.streams_cumulatively = isinstance(steps[-1], BaseCumulativeTransformOutputParser)
        self.rewrites_question = any(
            has_step_named(chain, name, RunnableBranch) for name in (HISTORY_AWARE_RETRIEVER, RETRIEVAL)
        )
        self._stuffs = has_step_named(chain, DOCUMENT_STUFFING, RunnableAssign)
        self.feeds_knowledge = any(isinstance(step, FeedKnowledge) for step in steps)
        prompts = [step for step in steps if isinstance(step, BasePromptTemplate)]
        self._stock = [prompt for prompt in prompts if not settings_of(prompt)]
        self._own = [prompt for prompt in (*prompts, *_closed_over(steps)) if settings_of(prompt)]
        signs = (self._has_history, self._has_input)
        self._marks_chat_prompt = next((sign for sign in signs if any(map(sign, self._stock))), None)
        taking = [prompt for prompt in prompts if self._takes_chat(prompt)]
        self._templates = [BudgetedPrompt.of(prompt, ()).template for prompt in taking]
        self.compiles_itself = bool(taking or self._own) or isinstance(steps[0], HasMemory)
        readers = [step.lens for step in steps if isinstance(step, MosaicRetriever)]
        all_settings = [settings_of(prompt) for prompt in (*taking, *self._own)]
        self._lenses = [
            *readers,
            *(own.lens if own and own.lens is not EVERYTHING else None for own in all_settings),
        ] or [None]
        self.chain = rewired(chain, self._budget)

    def input_keys(self, lens: Lens) -> list[str]:
        """Where the question may be in a dict, best first."""
        own = [input_variable(template, lens, self.history_key) for template in self._templates[:1]]
        return [INPUT_KEY, *filter(None, own), "question", "messages"]

    def filled_variables(self, lens: Lens) -> set[str | None]:
        """Those that the caller need not pass."""
        histories = {history_variable(template, self.history_key, {}) for template in self._templates}
        return {KNOWLEDGE_KEY, *lens.slots, *histories} - {self.input_key, "messages"}

    def require_knowledge(self, lens: Lens, sources: Sequence[str]) -> None:
        """Some step must see what is retrieved, through its own lens or through `lens`."""
        lenses = [lens if own is None else as_lens(own) for own in self._lenses]
        filters = [each.knowledge for each in lenses if each.knowledge and each.knowledge.top != 0]
        if not filters:
            require_knowledge(lenses[0])
        if sources and not any(each.sources is None or set(each.sources) & set(sources) for each in filters):
            raise InputError(
                f"The retriever feeds {list(sources)}, but no lens selects that source. "
                "Name it in the lens, or name the retriever: retriever={'manuals': retriever}."
            )

    def _budget(self, prompt: Template, following: Sequence[Step]) -> Step:
        return BudgetedPrompt.of(prompt, following) if self._takes_chat(prompt) else prompt

    def _takes_chat(self, prompt: Template) -> bool:
        """Of stock prompts: those with a place for history, else those that take the input, else the first."""
        if settings_of(prompt):
            return True
        if self._marks_chat_prompt:  # one that answers from documents also needs the budget
            return self._marks_chat_prompt(prompt) or (self._stuffs and KNOWLEDGE_KEY in prompt.input_variables)
        first = self._stock[0] if self._stock and not (self._own or self.starts_with_model) else None
        return first is not None and prompt.input_variables == first.input_variables

    def _has_history(self, prompt: Template) -> bool:
        named = any(key in prompt.input_variables for key in (self.history_key, *HISTORY_KEYS))
        return named or bool(placeholders_of(prompt))

    def _has_input(self, prompt: Template) -> bool:
        keys = [self.input_key] if self.input_key else [INPUT_KEY, "question"]
        return any(key in prompt.input_variables for key in keys)


def _closed_over(steps: Sequence[Step]) -> list[Template]:
    """The prompts that functions refer to, as when one routes between chains."""
    inner = [leaf for step in steps if type(step) is RunnableLambda for dep in step.deps for leaf in leaves(dep)]
    return [step for step in inner if isinstance(step, BasePromptTemplate)]
