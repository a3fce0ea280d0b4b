import pytest
from langchain_classic.chains import ConversationalRetrievalChain, ConversationChain
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables.history import RunnableWithMessageHistory

from langchain_mosaic import MosaicRetriever
from langchain_mosaic.classic import MosaicMemory
from langchain_mosaic.history import MosaicChatMessageHistory
from mosaic import ContextManager, InputError, Store
from tests.langchain_adapter.fakes import ALICE, PROMPT, Model, calls, long_chat, tokens, words
from tests.support.provider import count_text

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainDeprecationWarning")

FACT = "My dog is called Biscuit."


def with_history(runnable, store, **keys):
    return RunnableWithMessageHistory(
        runnable, lambda session_id: MosaicChatMessageHistory(store, session_id, limit=400), **keys
    )


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize("bare", [False, True])
async def test_runnable_with_message_history_gets_what_fits_and_stores_it_all(way, bare):
    store, model = long_chat(), Model()
    keys = {} if bare else {"input_messages_key": "input", "history_messages_key": "history"}
    result = getattr(with_history(model if bare else PROMPT | model, store, **keys), way)(
        "hi" if bare else {"input": "hi"}, ALICE
    )
    assert (await result if way == "ainvoke" else result).text == "All is well."
    assert 100 < tokens(model.requests[0][not bare : -1]) <= 400
    chat = store.load("alice")
    assert ([m.content for m in chat.all_messages()[80:]], chat.turn_count) == (["hi", "All is well."], 40)


def test_a_tool_loop_goes_on_across_calls():
    model = Model(script=[calls("look")])
    chain = with_history(model, Store())
    chain.invoke("hi", ALICE)
    chain.invoke([ToolMessage("seen", tool_call_id="look-0")], ALICE)
    assert model.sent == [("human", "hi"), ("ai", ""), ("tool", "seen")]


@pytest.mark.parametrize("limit", [None, 500])
def test_a_history_gives_back_what_it_was_given_until_it_is_cleared(limit):
    history, given = (
        MosaicChatMessageHistory(limit=limit),
        [HumanMessage("a", id="1"), AIMessage("b"), HumanMessage("c")],
    )
    history.add_messages(given)
    assert history.messages == given
    history.clear()
    assert history.messages == []


def test_a_lens_takes_the_place_of_a_window():
    assert len(MosaicChatMessageHistory(long_chat(), "alice", lens={"messages": {"last": 4}}).messages) == 4


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
async def test_conversation_chain_recalls_within_the_limit(way):
    store, model = long_chat(first=FACT), Model()
    chain = ConversationChain(llm=model, memory=MosaicMemory(store=store, session_id="alice", limit=600))
    result = getattr(chain, way)({"input": "What is my dog called?"})
    result = await result if way == "ainvoke" else result
    assert (FACT in model.text, f"AI: {words(20, 40)}" in model.text) == (True, True)
    assert count_text(result["history"]) <= 600
    assert [m.content for m in store.load("alice").all_messages()[80:]] == ["What is my dog called?", "All is well."]


def test_conversational_retrieval_chain_stores_the_answer():
    manuals, model = ContextManager(), Model(script=["first", "standalone", "second"])
    manuals.add_knowledge("rag", ["The fuse is 5 A."])
    memory = MosaicMemory(limit=500, memory_key="chat_history", return_messages=True)
    chain = ConversationalRetrievalChain.from_llm(
        model, MosaicRetriever(context=manuals), memory=memory, return_source_documents=True
    )
    chain.invoke({"question": "Which fuse?"})
    assert chain.invoke({"question": "Why?"})["source_documents"] == [Document("The fuse is 5 A.")]
    assert "Human: Which fuse?\nAssistant: first" in model.requests[1][0].text
    assert [message.content for message in memory.context.all_messages()] == ["Which fuse?", "first", "Why?", "second"]


def test_one_memory_serves_the_running_turn():
    store, chain = Store(), ConversationChain(llm=Model(), memory=MosaicMemory(limit=500))
    for name in ("alice", "bob"):
        with store.turn(name):
            assert chain.invoke(name)["history"] == ""
    assert [message.content for message in store.load("bob").all_messages()] == ["bob", "All is well."]


@pytest.mark.parametrize("kind", [MosaicMemory, MosaicChatMessageHistory])
@pytest.mark.parametrize("keywords", [{"store": Store()}, {"session_id": "a"}])
def test_a_store_and_an_id_go_together(kind, keywords):
    with pytest.raises(InputError, match="session_id"):
        kind(**keywords)


@pytest.mark.parametrize("kind", [MosaicMemory, MosaicChatMessageHistory])
def test_the_store_and_the_id_come_in_either_order(kind):
    store = long_chat(2)
    made = [kind(store, "alice"), kind("alice", store), kind("alice", store=store), kind(store, session_id="alice")]
    assert [len(each.context.all_messages()) for each in made] == [4] * 4
    with pytest.raises(InputError, match="Name one"):
        kind(store, "alice", session_id="bob")
    with pytest.raises(InputError, match="either a store"):
        kind(store, "alice", context=ContextManager())


def test_a_memory_has_what_users_of_the_classic_ones_reach_for():
    memory = MosaicMemory(human_prefix="Guest", ai_prefix="Host", limit=200)
    memory.chat_memory.add_user_message("hi")
    memory.chat_memory.add_ai_message("hello")
    assert memory.buffer == memory.load_memory_variables({})["history"] == "Guest: hi\nHost: hello"
    assert MosaicMemory(chat_memory=memory.chat_memory, return_messages=True).buffer == memory.chat_memory.messages
    with pytest.raises(InputError, match="chat_memory"):
        MosaicMemory(chat_memory=memory.chat_memory, limit=100)


def test_a_history_with_no_limit_has_the_users_memories():
    store = Store()
    history = MosaicChatMessageHistory(store, "alice", user_id="ana")
    history.add_messages([HumanMessage("hi"), AIMessage("Hello.")])
    assert [message.text for message in history.messages] == ["hi", "Hello."]
    store.memories("ana").add(FACT)
    assert FACT in history.messages[0].text


def test_a_memory_with_no_limit_recalls_the_users_other_chats():
    store = Store()
    MosaicChatMessageHistory(store, "old", user_id="ana").add_messages([HumanMessage(FACT), AIMessage("Noted.")])
    memory = MosaicMemory(store, "new", user_id="ana", recall="user", return_messages=True)
    assert FACT in str(memory.load_memory_variables({"input": "What is my dog called?"}))
