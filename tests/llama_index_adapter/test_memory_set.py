"""A history that the caller gives to `MosaicMemory`, and `reset`."""

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.chat_engine import SimpleChatEngine

from llama_index_mosaic import MosaicMemory
from mosaic import InputError
from tests.llama_index_adapter.stock import PRODUCT, engines
from tests.llama_index_adapter.support import (
    Model,
    assistant,
    openai,
    small_talk,
    stored,
    texts,
    user,
    with_an_old_fact,
)

parts = pytest.mark.parametrize(
    "part",
    [lambda chat: chat[-4:], lambda chat: chat[-1:], lambda chat: chat[:1] + chat[-4:]],
    ids=["tail", "last", "system and tail"],
)


@pytest.fixture
def memory(store):
    history = [ChatMessage(role="system", content="Be brief."), *with_an_old_fact()]
    memory = MosaicMemory(token_limit=600, store=store, session_id="a", chat_history=history)
    with memory.turn() as context:
        context.set(PRODUCT, "MX-500")
    return memory


@pytest.mark.parametrize(
    "view",
    [
        lambda memory: memory.get_all(),
        lambda memory: memory.get(),
        lambda memory: memory.get(input="My locker code?"),
    ],
    ids=["all", "get", "get with recall"],
)
@pytest.mark.parametrize("stale", [False, True])
def test_a_view_of_the_chat_loses_nothing(memory, view, stale):
    before, given = memory.context.all_messages(), view(memory)
    if stale:
        memory.get(input="Something else")
    memory.set(given)
    assert memory.context.all_messages() == before
    memory.set([*given, user("More"), assistant("Done")])
    assert stored(memory.context) == [*texts(before), "More", "Done"]


@parts
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_list_that_overlaps_the_end_loses_nothing_whoever_calls(memory, part, is_async):
    before, given = memory.context.all_messages(), part(memory.get_all())
    memory.get()
    await memory.aset(given) if is_async else memory.set(given)
    assert memory.context.all_messages() == before


async def test_a_tool_may_cut_the_chat_down(memory, provider):
    async def forget() -> str:
        """Keep only the question."""
        kept = (await memory.aget_all())[-1:]
        await memory.areset()
        await memory.aput_messages(kept)
        return "Done"

    await FunctionAgent(tools=[forget], llm=openai(provider)).run("use forget", memory=memory)
    assert stored(memory.context)[0] == "use forget"


def test_a_message_that_mentions_a_tag_is_no_view():
    memory, given = (
        MosaicMemory(chat_history=small_talk(2)),
        [user("What is <chat_knowledge>?"), assistant("A tag.")],
    )
    memory.set(given)
    assert memory.get_all() == given


@parts
@engines
async def test_an_engines_chat_history_loses_no_older_message(memory, make_engine, part):
    before, engine = stored(memory.context), make_engine(llm=Model(), memory=memory)
    engine.chat("One", chat_history=part(memory.get_all()))
    await engine.achat("Two", chat_history=part(memory.get_all()))
    assert stored(memory.context) == [*before, "One", "All is well.", "Two", "All is well."]


@parts
@pytest.mark.parametrize("in_workflow", [False, True])
async def test_an_agents_chat_history_loses_no_older_message(memory, provider, part, in_workflow):
    before, agent = stored(memory.context), FunctionAgent(llm=openai(provider))
    runner = AgentWorkflow([agent]) if in_workflow else agent
    await runner.run("One", memory=memory, chat_history=part(memory.get_all()))
    assert stored(memory.context)[:-1] == [*before, "One"]


@engines
def test_a_client_that_keeps_its_own_list(memory, make_engine):
    before, history, engine = stored(memory.context), memory.get(), make_engine(llm=Model(), memory=memory)
    for question in ("One", "Two"):
        history += [user(question), assistant(str(engine.chat(question, chat_history=history)))]
    assert stored(memory.context) == [*before, "One", "All is well.", "Two", "All is well."]


def test_new_system_text_before_a_view_changes_only_the_system_text(memory):
    before = stored(memory.context)
    memory.set([ChatMessage(role="system", content="Be kind."), *memory.get()[1:]])
    assert (texts(memory.get_all()), memory.get()[0].content) == (["Be kind.", *before[1:]], "Be kind.")
    assert stored(memory.context) == before


def test_a_filtered_view_loses_nothing():
    lens = {"messages": {"filter": lambda message: message.role == "user", "max_chars": 10}}
    memory = MosaicMemory(lens=lens, chat_history=small_talk(3))
    memory.set(memory.get())
    assert memory.get_all() == small_talk(3)


@pytest.mark.parametrize("start", [0, -6])
def test_asking_the_last_question_anew_keeps_the_rest_as_it_was(memory, start):
    before = memory.context.all_messages()
    SimpleChatEngine.from_defaults(llm=Model(), memory=memory).chat("Anew", memory.get_all()[start:-2])
    after = memory.context.all_messages()
    assert [(m.content, m.timestamp) for m in after[:-2]] == [(m.content, m.timestamp) for m in before[:-2]]


@pytest.mark.parametrize("start", [0, -6])
def test_taking_back_the_last_exchange_keeps_the_rest_as_it_was(memory, start):
    before = memory.context.all_messages()
    memory.set(memory.get_all()[start:-2])
    after = memory.context.all_messages()
    assert [(m.content, m.timestamp) for m in after] == [(m.content, m.timestamp) for m in before[:-2]]


def test_an_edit_replaces_and_another_chat_is_refused(memory):
    edited = memory.get_all()
    edited[1] = user("My locker code is [removed].")
    memory.set(edited)
    with pytest.raises(InputError, match="with_limit"):
        memory.set([user("New"), assistant("Chat")])
    assert memory.get_all() == edited


async def test_reset_deletes_the_messages_and_keeps_the_slots(memory):
    memory.get()
    await memory.areset()
    assert await memory.aget_all() == []
    assert memory.context.get(PRODUCT) == "MX-500"


def test_reset_after_an_empty_view():
    memory = MosaicMemory(lens={"messages": {"last": 0}}, chat_history=small_talk(1))
    assert memory.get() == []
    memory.reset()
    assert memory.get_all() == []
