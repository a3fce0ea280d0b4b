import copy
import inspect
import itertools

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.memory import ChatMemoryBuffer, ChatSummaryMemoryBuffer, Memory

from llama_index_mosaic import KnowledgeFeed, MosaicMemory
from mosaic import BudgetError, ContextManager, InputError, Slot, Store, TransactionError
from tests.llama_index_adapter.support import (
    Echo,
    HashEmbedding,
    Model,
    assistant,
    openai,
    prose,
    small_talk,
    stored,
    texts,
    user,
    with_an_old_fact,
)
from tests.support.provider import Reply

PRODUCT = Slot("product", str)
ENGINES = {
    "simple": lambda **keywords: SimpleChatEngine.from_defaults(**keywords),
    "context": lambda **keywords: ContextChatEngine.from_defaults(Echo(), **keywords),
    "condense": lambda **keywords: CondensePlusContextChatEngine.from_defaults(Echo(), **keywords),
}
engines = pytest.mark.parametrize("make_engine", ENGINES.values(), ids=ENGINES)
parts = pytest.mark.parametrize(
    "part",
    [lambda chat: chat[-4:], lambda chat: chat[-1:], lambda chat: chat[:1] + chat[-4:]],
    ids=["tail", "last", "system and tail"],
)


def lookup(part: str) -> str:
    """Look a part up."""
    return f"{part} is in stock"


def alternates(request):
    roles = [message.role.value for message in request if message.role != "system"]
    return roles == [*["user", "assistant"] * (len(roles) // 2), "user"]


@engines
async def test_stock_engines_recall_and_number_turns(make_engine, provider, store):
    memory = MosaicMemory.from_defaults(token_limit=600, store=store, session_id="a", chat_history=with_an_old_fact())
    with memory.turn() as context:
        context.set(PRODUCT, "MX-500")
    engine, question = make_engine(llm=openai(provider), memory=memory), "What is my locker code?"
    engine.chat(question)
    assert "zebra-4711" in provider.requests[-1].text
    assert "MX-500" in provider.requests[-1].text
    assert provider.requests[-1].question == question
    await engine.achat(question)
    list(engine.stream_chat(question).response_gen)
    assert [token async for token in (await engine.astream_chat(question)).async_response_gen()]
    newest = store.load("a").all_messages()[-8:]
    assert texts(newest[::2]) == [question] * 4
    assert [message.turn - newest[0].turn for message in newest] == [0, 0, 1, 1, 2, 2, 3, 3]


@engines
@pytest.mark.parametrize("retry", ["Why?", "How?"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_failed_call_does_not_spoil_the_next_request(make_engine, retry, restarts):
    llm, store = Model(), Store()
    memory = MosaicMemory(store=store, session_id="a")
    llm.error = ConnectionError()
    with pytest.raises(ConnectionError):
        [_ async for _ in (await make_engine(llm=llm, memory=memory).astream_chat("Why?")).async_response_gen()]
    assert stored(memory.context) == ["Why?"]
    make_engine(llm=llm, memory=MosaicMemory(store=store, session_id="a") if restarts else memory).chat(retry)
    assert alternates(llm.requests[-1])
    assert llm.sent.endswith(retry)


def test_the_simple_engines_system_prompt_is_part_of_the_limit(provider):
    provider.limit = 800
    memory = MosaicMemory(token_limit=800, chat_history=small_talk(200, words=1))
    SimpleChatEngine.from_defaults(llm=openai(provider), memory=memory, system_prompt=prose(500)).chat("Why?")
    assert len(provider.requests[0].turns) > 10


def test_history_is_not_formatted_as_a_template():
    llm, typed = Model(), "What do {context_str} and {query_str} mean?"
    engine = ContextChatEngine.from_defaults(Echo(), llm=llm, memory=MosaicMemory())
    engine.chat(typed)
    engine.chat("And then?")
    assert llm.requests[-1][1].content == typed


def test_an_engines_fed_nodes_are_not_sent_by_the_memory_too():
    llm, context = Model(), ContextManager()
    memory, feed = MosaicMemory(context=context), KnowledgeFeed(context=context)
    ContextChatEngine.from_defaults(Echo(), llm=llm, memory=memory, node_postprocessors=[feed]).chat("Why?")
    assert llm.sent.count("Passage about") == 1


@pytest.mark.parametrize("put_first", [True, False])
def test_a_lens_counts_turns_alike_however_the_question_comes(put_first, store):
    lens = {"messages": {"turns": {"last": 2}}}
    memory = MosaicMemory(lens=lens, store=store, chat_history=small_talk(3, words=0))
    if put_first:
        memory.put(user("Why?"))
    assert texts(memory.get(input="Why?")) == ["Q2 ", "A2 ", *["Why?"] * put_first]


async def test_a_function_agent_keeps_calls_with_their_results(provider, store):
    memory = MosaicMemory(token_limit=600, store=store, session_id="a", chat_history=with_an_old_fact())
    agent = FunctionAgent(tools=[lookup], llm=openai(provider), initial_state={"shop": "north"})
    for _ in range(3):
        await agent.run("For my locker, use lookup", memory=memory)
    assert all("zebra-4711" in request.text for request in provider.requests)
    newest = store.load("a").all_messages()[-4:]
    assert [message.role for message in newest] == ["user", "assistant", "tool", "assistant"]
    assert newest[0].content == "For my locker, use lookup"
    assert len({message.turn for message in newest}) == 1


async def test_a_react_agent(provider):
    provider.script = ['Thought: t\nAction: lookup\nAction Input: {"part": "seal"}', *["Thought: t\nAnswer: Yes"] * 2]
    memory, agent = MosaicMemory(), ReActAgent(tools=[lookup], llm=openai(provider))
    assert str(await agent.run("Seals?", memory=memory)) == "Yes"
    await agent.run("Sure?", memory=memory)
    assert "seal is in stock" in provider.requests[-1].text
    assert [message.turn for message in memory.context.all_messages()] == [0, 0, 1, 1]


async def test_an_agent_workflow_with_a_handoff(provider):
    provider.script = [Reply(calls=[("handoff", {"to_agent": "parts", "reason": "stock"})])]
    agents = [
        FunctionAgent(name=name, description=name, tools=[lookup], llm=openai(provider)) for name in ("desk", "parts")
    ]
    memory = MosaicMemory()
    await AgentWorkflow(agents, root_agent="desk").run("use lookup", memory=memory)
    assert provider.requests[-1].text.count("use lookup") == 1
    assert [message.role for message in memory.context.all_messages()] == ["user", "assistant", "tool", "assistant"]


def test_an_empty_memory_is_not_replaced_by_a_default():
    memory = MosaicMemory.from_defaults()
    SimpleChatEngine.from_defaults(llm=Model(), memory=memory).chat("Hi")
    assert stored(memory.context) == ["Hi", "All is well."]


def test_messages_are_copies_both_ways():
    given = user("Hi")
    memory = MosaicMemory(chat_history=[given])
    for message in (given, memory.get()[0], memory.get_all()[0]):
        message.blocks[0].text = "changed"
        message.additional_kwargs["x"] = 1
    assert memory.get() == [user("Hi")]


def test_a_deep_copy_is_the_same_chat():
    memory = MosaicMemory()
    copy.deepcopy(memory).put(user("Hi"))
    assert stored(memory.context) == ["Hi"]


def test_limits():
    assert MosaicMemory.from_defaults(llm=Model(window=2000)).token_limit == 2000 - 256
    memory = MosaicMemory(chat_history=[user(prose(300))])
    assert memory.report is None
    memory.get()
    assert memory.report.limit == 30_000
    memory.token_limit = 100
    with pytest.raises(BudgetError, match="limit is 100"):
        memory.get()


def test_a_stored_chats_slots_are_written_in_a_turn_only(store):
    memory = MosaicMemory(store=store, session_id=7)
    with pytest.raises(TransactionError):
        memory.context.set(PRODUCT, "lost")
    with memory.turn() as context:
        context.set(PRODUCT, "MX-500")
    assert memory.context.get(PRODUCT) == store.load("7").get(PRODUCT) == "MX-500"


@pytest.mark.parametrize("has_store", [True, False])
def test_a_turn_makes_a_stock_engine_atomic(has_store):
    llm, memory = Model(error=ConnectionError()), MosaicMemory(store=Store() if has_store else None, session_id="a")
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=memory)
    with pytest.raises(ConnectionError), memory.turn():
        engine.chat("Lost")
    with memory.turn() as context:
        context.set(PRODUCT, "MX-500")
        engine.chat("Kept")
    assert "MX-500" in llm.sent
    assert stored(memory.context) == ["Kept", "All is well."]


def test_a_memory_joins_an_open_turn_of_its_own_chat_only(store):
    memory = MosaicMemory(store=store, session_id="a")
    with store.turn("a") as context:
        memory.put(user("Joined"))
        assert stored(context) == ["Joined"]
    with store.turn("b") as context:
        memory.put(assistant("Apart"))
        assert stored(context) == []
    assert stored(store.load("a")) == ["Joined", "Apart"]


@engines
def test_one_engine_serves_many_chats(make_engine, store):
    llm = Model()
    engine = make_engine(llm=llm, memory=MosaicMemory())
    for name in ("alice", "bob", "alice"):
        with store.turn(name):
            list(engine.stream_chat(f"I am {name}").response_gen)
    assert "bob" not in llm.sent
    assert [message.turn for message in store.load("alice").all_messages()] == [0, 0, 1, 1]


def test_memories_without_a_session_id_do_not_share_a_chat(store):
    MosaicMemory(store=store).put(user("Mine"))
    assert MosaicMemory(store=store).get_all() == []


def test_seed_history_does_not_overwrite_a_stored_chat(store):
    MosaicMemory(store=store, session_id="a", chat_history=[assistant("Welcome")]).put(user("Hi"))
    assert texts(MosaicMemory(store=store, session_id="a", chat_history=[assistant("Welcome")]).get_all()) == [
        "Welcome",
        "Hi",
    ]


@pytest.mark.parametrize(("put_first", "is_async"), list(itertools.product([True, False], repeat=2)))
async def test_embeddings_and_summaries_survive_a_restart(tmp_path, put_first, is_async):
    embed, summarizer = HashEmbedding(), Model(reply="They spoke of valves.")
    for restarted in (False, True):
        embed.seen.clear()
        summarizer.requests.clear()
        with Store(f"sqlite:///{tmp_path}/chats.db") as store:
            history = [*with_an_old_fact(), *[user("wardrobe?")] * put_first]
            options = {"embed": embed, "summarizer": summarizer, "token_limit": 800}
            memory = MosaicMemory(store=store, session_id="a", chat_history=history, **options)
            asked = None if put_first else "wardrobe?"
            sent = "\n".join(texts(await memory.aget(asked) if is_async else memory.get(asked)))
        assert "zebra-4711" in sent
        assert "They spoke of valves." in sent
        assert (embed.seen == []) is (summarizer.requests == []) is restarted


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"store": "sqlite:///chats.db"}, "store must be a mosaic.Store"),
        ({"store": Store(), "context": ContextManager()}, "one of store= and context="),
        ({"token_limit": -1}, "whole number"),
        ({"session_id": " "}, "not blank"),
        ({"memory_blocks": ["facts"]}, "memory blocks"),
        ({"flush_size": 9}, "Unknown key"),
        ({"async_database_uri": "sqlite+aiosqlite://"}, "store=mosaic.Store"),
        ({"chat_store_key": "a"}, "session_id="),
        ({"limit": 100}, "token_limit"),
    ],
)
def test_bad_arguments(keywords, cause):
    with pytest.raises(InputError, match=cause):
        MosaicMemory.from_defaults(**keywords)


@pytest.mark.parametrize("stock", [Memory, ChatMemoryBuffer, ChatSummaryMemoryBuffer])
def test_each_argument_of_a_stock_memory_works_or_names_its_replacement(stock):
    for name, parameter in inspect.signature(stock.from_defaults).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            try:
                MosaicMemory.from_defaults(**{name: parameter.default})
            except InputError as error:
                cause = str(error)
            else:
                continue
            assert cause.startswith(f"MosaicMemory has no {name}=. Pass ")
    with pytest.raises(InputError, match="by name"):
        MosaicMemory.from_defaults("a")


def test_a_stock_memorys_tokenizer_counts():
    history = small_talk(20, words=3)
    by_letter = MosaicMemory.from_defaults(token_limit=400, chat_history=history, tokenizer_fn=list, token_flush_size=9)
    assert len("".join(texts(by_letter.get()))) < 400 < len("".join(texts(history)))


class TestSet:
    @pytest.fixture
    def memory(self, store):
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
    def test_a_view_of_the_chat_loses_nothing(self, memory, view, stale):
        before, given = memory.context.all_messages(), view(memory)
        if stale:
            memory.get(input="Something else")
        memory.set(given)
        assert memory.context.all_messages() == before
        memory.set([*given, user("More"), assistant("Done")])
        assert stored(memory.context) == [*texts(before), "More", "Done"]

    @parts
    @pytest.mark.parametrize("is_async", [False, True])
    async def test_a_list_that_overlaps_the_end_loses_nothing_whoever_calls(self, memory, part, is_async):
        before, given = memory.context.all_messages(), part(memory.get_all())
        memory.get()
        await memory.aset(given) if is_async else memory.set(given)
        assert memory.context.all_messages() == before

    async def test_a_tool_may_cut_the_chat_down(self, memory, provider):
        async def forget() -> str:
            """Keep only the question."""
            kept = (await memory.aget_all())[-1:]
            await memory.areset()
            await memory.aput_messages(kept)
            return "Done"

        await FunctionAgent(tools=[forget], llm=openai(provider)).run("use forget", memory=memory)
        assert stored(memory.context)[0] == "use forget"

    def test_a_message_that_mentions_a_tag_is_no_view(self):
        memory, given = (
            MosaicMemory(chat_history=small_talk(2)),
            [user("What is <chat_knowledge>?"), assistant("A tag.")],
        )
        memory.set(given)
        assert memory.get_all() == given

    @parts
    @engines
    async def test_an_engines_chat_history_loses_no_older_message(self, memory, make_engine, part):
        before, engine = stored(memory.context), make_engine(llm=Model(), memory=memory)
        engine.chat("One", chat_history=part(memory.get_all()))
        await engine.achat("Two", chat_history=part(memory.get_all()))
        assert stored(memory.context) == [*before, "One", "All is well.", "Two", "All is well."]

    @parts
    @pytest.mark.parametrize("in_workflow", [False, True])
    async def test_an_agents_chat_history_loses_no_older_message(self, memory, provider, part, in_workflow):
        before, agent = stored(memory.context), FunctionAgent(llm=openai(provider))
        runner = AgentWorkflow([agent]) if in_workflow else agent
        await runner.run("One", memory=memory, chat_history=part(memory.get_all()))
        assert stored(memory.context)[:-1] == [*before, "One"]

    @engines
    def test_a_client_that_keeps_its_own_list(self, memory, make_engine):
        before, history, engine = stored(memory.context), memory.get(), make_engine(llm=Model(), memory=memory)
        for question in ("One", "Two"):
            history += [user(question), assistant(str(engine.chat(question, chat_history=history)))]
        assert stored(memory.context) == [*before, "One", "All is well.", "Two", "All is well."]

    def test_new_system_text_before_a_view_changes_only_the_system_text(self, memory):
        before = stored(memory.context)
        memory.set([ChatMessage(role="system", content="Be kind."), *memory.get()[1:]])
        assert (texts(memory.get_all()), memory.get()[0].content) == (["Be kind.", *before[1:]], "Be kind.")
        assert stored(memory.context) == before

    def test_a_filtered_view_loses_nothing(self):
        lens = {"messages": {"filter": lambda message: message.role == "user", "max_chars": 10}}
        memory = MosaicMemory(lens=lens, chat_history=small_talk(3))
        memory.set(memory.get())
        assert memory.get_all() == small_talk(3)

    @pytest.mark.parametrize("start", [0, -6])
    def test_asking_the_last_question_anew_keeps_the_rest_as_it_was(self, memory, start):
        before = memory.context.all_messages()
        SimpleChatEngine.from_defaults(llm=Model(), memory=memory).chat("Anew", memory.get_all()[start:-2])
        after = memory.context.all_messages()
        assert [(m.content, m.timestamp) for m in after[:-2]] == [(m.content, m.timestamp) for m in before[:-2]]

    @pytest.mark.parametrize("start", [0, -6])
    def test_taking_back_the_last_exchange_keeps_the_rest_as_it_was(self, memory, start):
        before = memory.context.all_messages()
        memory.set(memory.get_all()[start:-2])
        after = memory.context.all_messages()
        assert [(m.content, m.timestamp) for m in after] == [(m.content, m.timestamp) for m in before[:-2]]

    def test_an_edit_replaces_and_another_chat_is_refused(self, memory):
        edited = memory.get_all()
        edited[1] = user("My locker code is [removed].")
        memory.set(edited)
        with pytest.raises(InputError, match="with_limit"):
            memory.set([user("New"), assistant("Chat")])
        assert memory.get_all() == edited

    async def test_reset_deletes_the_messages_and_keeps_the_slots(self, memory):
        memory.get()
        await memory.areset()
        assert await memory.aget_all() == []
        assert memory.context.get(PRODUCT) == "MX-500"

    def test_reset_after_an_empty_view(self):
        memory = MosaicMemory(lens={"messages": {"last": 0}}, chat_history=small_talk(1))
        assert memory.get() == []
        memory.reset()
        assert memory.get_all() == []
