"""`MosaicMemory`: its arguments, its turns, and which chat it holds."""

import copy
import inspect
import itertools

import pytest
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.memory import ChatMemoryBuffer, ChatSummaryMemoryBuffer, Memory

from llama_index_mosaic import MosaicMemory
from mosaic import BudgetError, ContextManager, InputError, Store, TransactionError
from tests.llama_index_adapter.stock import PRODUCT, engines
from tests.llama_index_adapter.support import (
    HashEmbedding,
    Model,
    assistant,
    prose,
    small_talk,
    stored,
    texts,
    user,
    with_an_old_fact,
)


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
