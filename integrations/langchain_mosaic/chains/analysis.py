"""How a chain gets its chat: through its prompts, as the messages for its model, or in its input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.output_parsers import BaseCumulativeTransformOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableAssign, RunnableBranch, RunnableLambda

from langchain_mosaic._compat import DOCUMENT_STUFFING, HISTORY_AWARE_RETRIEVER, RETRIEVAL
from langchain_mosaic.calls.runs import INPUT_KEY
from langchain_mosaic.chains.rewiring import rewired
from langchain_mosaic.chains.structure import Step, first_step, has_step_named, is_model, leaves
from langchain_mosaic.prompts.templates import BudgetedPrompt, settings_of
from langchain_mosaic.prompts.variables import (
    HISTORY_KEYS,
    KNOWLEDGE_KEY,
    history_variable,
    input_variable,
    placeholders_of,
)
from langchain_mosaic.steps import FeedKnowledge, MosaicRetriever
from mosaic import InputError, Lens
from mosaic.calls.retrieval import require_knowledge
from mosaic.lenses import EVERYTHING, LensLike, as_lens

Template = BasePromptTemplate[Any]


class HasMemory:
    """A step that finds its own chat."""


class ChainAnalysis:
    """What a chain is made of, worked out once when it is wrapped.

    Attributes:
        chain: A copy of the chain, whose prompts and models take part in the budget.
        input_key: The caller's `input_messages_key`.
        history_key: The caller's `history_messages_key`.
        models: The chain's models, in order.
        compiles_itself: Whether a step gets the chat from the running turn, so that the input need not bring it.
        streams_cumulatively: Whether each chunk of the chain's stream is the whole output so far.
        rewrites_question: Whether the chain has one of langchain-classic's history-aware retrievers.
        feeds_knowledge: Whether the chain has a `feed_knowledge` step.
    """

    def __init__(self, chain: Step, input_key: str | None, history_key: str | None) -> None:
        self.input_key = input_key
        self.history_key = history_key
        steps = list(leaves(chain))
        self.starts_with_model = is_model(first_step(chain))
        self.starts_with_prompt = isinstance(first_step(chain), BasePromptTemplate)
        self.models = [step for step in steps if is_model(step)]
        self.streams_cumulatively = isinstance(steps[-1], BaseCumulativeTransformOutputParser)
        self.rewrites_question = any(
            has_step_named(chain, name, RunnableBranch) for name in (HISTORY_AWARE_RETRIEVER, RETRIEVAL)
        )
        self.feeds_knowledge = any(isinstance(step, FeedKnowledge) for step in steps)
        self._stuffs_documents = has_step_named(chain, DOCUMENT_STUFFING, RunnableAssign)

        prompts = [step for step in steps if isinstance(step, BasePromptTemplate)]
        self._stock_prompts = [prompt for prompt in prompts if not settings_of(prompt)]
        self._mosaic_prompts = [prompt for prompt in (*prompts, *_closed_over(steps)) if settings_of(prompt)]
        self._is_chat_prompt = self._test_for_chat_prompts()
        chat_prompts = [prompt for prompt in prompts if self._takes_chat(prompt)]
        self._templates = [BudgetedPrompt.of(prompt, ()).template for prompt in chat_prompts]
        self.compiles_itself = bool(chat_prompts or self._mosaic_prompts) or isinstance(steps[0], HasMemory)

        # The lens of each step that reads knowledge. None stands for the chain's.
        self._lenses: list[LensLike | None] = [step.lens for step in steps if isinstance(step, MosaicRetriever)]
        self._lenses += [_own_lens(prompt) for prompt in (*chat_prompts, *self._mosaic_prompts)]
        self.chain = rewired(chain, self._budget)

    def input_keys(self, lens: Lens) -> list[str]:
        """Return the keys under which a dict may have the question, best first."""
        keys = [INPUT_KEY]
        if self._templates:
            variable = input_variable(self._templates[0], lens, self.history_key)
            if variable:
                keys.append(variable)
        return [*keys, "question", "messages"]

    def filled_variables(self, lens: Lens) -> set[str | None]:
        """Return the prompts' variables that the chat fills, so that the caller need not pass them."""
        histories = {history_variable(template, self.history_key, {}) for template in self._templates}
        return {KNOWLEDGE_KEY, *lens.slots, *histories} - {self.input_key, "messages"}

    def require_knowledge(self, lens: Lens, sources: Sequence[str]) -> None:
        """Raise unless some step sees what is retrieved from `sources`, through its own lens or the chain's `lens`."""
        lenses = [lens if own is None else as_lens(own) for own in self._lenses] or [lens]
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

    def _test_for_chat_prompts(self) -> Callable[[Template], bool] | None:
        """Return the first test that some stock prompt passes: having a place for history, or taking the input."""
        for test in (self._has_history, self._has_input):
            if any(map(test, self._stock_prompts)):
                return test
        return None

    def _takes_chat(self, prompt: Template) -> bool:
        """Whether a prompt gets the chat. Mosaic's do, and the stock ones that pass the test, or else the first."""
        if settings_of(prompt):
            return True
        if self._is_chat_prompt:
            answers_from_documents = self._stuffs_documents and KNOWLEDGE_KEY in prompt.input_variables
            return self._is_chat_prompt(prompt) or answers_from_documents
        if not self._stock_prompts or self._mosaic_prompts or self.starts_with_model:
            return False
        return prompt.input_variables == self._stock_prompts[0].input_variables

    def _has_history(self, prompt: Template) -> bool:
        named = any(key in prompt.input_variables for key in (self.history_key, *HISTORY_KEYS))
        return named or bool(placeholders_of(prompt))

    def _has_input(self, prompt: Template) -> bool:
        keys = [self.input_key] if self.input_key else [INPUT_KEY, "question"]
        return any(key in prompt.input_variables for key in keys)


def _own_lens(prompt: Template) -> Lens | None:
    settings = settings_of(prompt)
    if settings and settings.lens is not EVERYTHING:
        return settings.lens
    return None


def _closed_over(steps: Sequence[Step]) -> list[Template]:
    """Return the prompts that the chain's functions refer to, as when one routes between chains."""
    referred_to = [dependency for step in steps if type(step) is RunnableLambda for dependency in step.deps]
    return [leaf for step in referred_to for leaf in leaves(step) if isinstance(leaf, BasePromptTemplate)]
