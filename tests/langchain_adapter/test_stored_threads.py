"""Agents whose chats are in a store too, alone and as nodes of a graph."""

from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from langchain_mosaic import MosaicMiddleware, slot_tool, with_memory
from mosaic import ConflictError, InputError, Message, Slot, Store, current_context
from tests.langchain_adapter.agents import confirm
from tests.langchain_adapter.fakes import ALICE, PROMPT, Model, calls

ANA = {"configurable": {"thread_id": "a", "user_id": "ana"}}
LEFT, RIGHT = Slot("left", str), Slot("right", str)


def agent(model, store=None, saver=None, tools=()):
    return create_agent(model, list(tools), middleware=[MosaicMiddleware(limit=4000, store=store)], checkpointer=saver)


def in_sequence(saver, *agents):
    return (
        StateGraph(MessagesState)
        .add_sequence(list(zip("abc", agents, strict=False)))
        .add_edge(START, "a")
        .compile(saver)
    )


def texts(store):
    return [message.content for message in store.load("a").all_messages()]


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("erase", ["remove", "edit", "delete", "delete_user"])
def test_what_is_erased_in_the_store_is_not_sent_or_stored_again(is_nested, erase):
    store, model, saver = Store(), Model(respond=lambda _: "Ok"), InMemorySaver()
    graph = in_sequence(saver, agent(model, store)) if is_nested else agent(model, store, saver)
    for question in ("My pin is QX77", "Two"):
        graph.invoke({"messages": [question]}, ANA)
    if erase.startswith("delete"):
        store.delete("a") if erase == "delete" else store.delete_user("ana")
    else:
        with store.turn("a", advance=False) as chat:
            first = chat.all_messages()[0].id
            chat.remove_message(first) if erase == "remove" else chat.edit_message(first, "My pin is secret")
    for question in ("Three", "Four", "Five"):
        graph.invoke({"messages": [question]}, ANA)
        assert "QX77" not in model.text + str(texts(store))
        assert ("Two" in model.text, "secret" in model.text) == (not erase.startswith("delete"), erase == "edit")
    assert texts(store)[-6:] == ["Three", "Ok", "Four", "Ok", "Five", "Ok"]


def test_a_thread_keeps_its_own_edits_and_can_go_back_to_a_displaced_branch():
    store, model = Store(), Model(respond=lambda _: "Ok")
    graph, checkpoints = agent(model, store, InMemorySaver()), []
    for question in ("One", "Two"):
        graph.invoke({"messages": [question]}, ANA)
        checkpoints.append({"configurable": graph.get_state(ANA).config["configurable"] | ANA["configurable"]})
    graph.invoke({"messages": ["Other"]}, checkpoints[0])
    graph.invoke({"messages": ["Three"]}, checkpoints[1])
    assert texts(store)[::2] == ["One", "Two", "Three"]
    graph.update_state(
        ANA, {"messages": [graph.get_state(ANA).values["messages"][0].model_copy(update={"content": "1"})]}
    )
    graph.invoke({"messages": ["Four"]}, ANA)
    assert "One" not in model.text


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("turn", [0, 1])
@pytest.mark.parametrize("last_reply", ["Set", TimeoutError()])
def test_a_rewound_turn_stays_gone_with_its_slots(is_nested, turn, last_reply):
    store, saver, tools = Store(), InMemorySaver(), [slot_tool(LEFT)]
    model = Model(script=["Ok", calls("set_left", value="QX77"), last_reply, "Ok", "Ok"])
    graph = in_sequence(saver, agent(model, store, tools=tools)) if is_nested else agent(model, store, saver, tools)
    graph.invoke({"messages": ["One"]}, ANA)
    with suppress(TimeoutError):
        graph.invoke({"messages": ["My pin is QX77"]}, ANA)
    assert store.load("a").get(LEFT) == "QX77"
    store.rewind("a", turn)
    expected = ["One", "Ok"] * turn
    for question in ("Three", "Four"):
        graph.invoke({"messages": [question]}, ANA)
        expected += [question, "Ok"]
        assert [text for _, text in model.sent] == expected[:-1]
        assert (texts(store), store.load("a").get(LEFT)) == (expected, None)


def test_a_turn_that_was_taken_again_stays_gone_from_an_older_checkpoint_too(tmp_path):
    with Store(f"sqlite:///{tmp_path}/chats.db") as store:
        graph = agent(Model(respond=lambda _: "Ok"), store, InMemorySaver())
        for question in ("One", "Two"):
            graph.invoke({"messages": [question]}, ANA)
        after_two = {"configurable": graph.get_state(ANA).config["configurable"] | ANA["configurable"]}
        with store.turn("a", again=True) as chat:
            chat.add_messages([Message("user", "By mail"), Message("assistant", "Read")])
        for question, config in (("Three", ANA), ("Other", after_two)):
            graph.invoke({"messages": [question]}, config)
            assert texts(store)[::2] == ["One", "By mail", question]


@pytest.mark.parametrize("going_on", [Command(resume="Yes"), {"messages": [HumanMessage("Two", id="2")]}])
def test_a_run_whose_question_was_rewound_is_refused(going_on):
    store, model = Store(), Model(script=["Ok", calls("confirm"), "Ok"])
    graph = agent(model, store, InMemorySaver(), [confirm])
    for question in ("One", HumanMessage("Two", id="2")):
        graph.invoke({"messages": [question]}, ANA)
    store.rewind("a", 1)
    with pytest.raises(ConflictError, match="rewound to before this run's question"):
        graph.invoke(going_on, ANA)
    graph.invoke({"messages": ["Three"]}, ANA)
    assert [text for _, text in model.sent] == texts(store)[:-1] == ["One", "Ok", "Three"]


def test_another_users_message_does_not_reach_the_owners_chat():
    store, model = Store(), Model(respond=lambda _: "Ok")
    graph = agent(model, store, InMemorySaver())
    graph.invoke({"messages": ["Mine"]}, ANA)
    for user in ("bob", ""):
        with pytest.raises(InputError, match=r"another user|is empty"):
            graph.invoke({"messages": ["From a stranger"]}, {"configurable": {"thread_id": "a", "user_id": user}})
    graph.invoke({"messages": ["Again"]}, ANA)
    assert (texts(store), "stranger" in model.text) == (["Mine", "Ok", "Again", "Ok"], False)


def test_an_empty_user_id_opens_no_chat():
    with pytest.raises(InputError, match="user_id is empty"):
        with_memory(Model(), Store(), limit=500).invoke("Hi", {"configurable": {"session_id": "a", "user_id": ""}})


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver])
def test_agents_in_a_sequence_share_one_turn_and_its_order(saver):
    store, last = Store(), Model(script=["b1", "b2"])
    graph = in_sequence(saver(), agent(Model(script=["a1", "a2"]), store), agent(last, store))
    for question in ("q1", "q2"):
        answer = graph.invoke({"messages": [question]}, ANA)
    assert [message.text for message in answer["messages"][-3:]] == ["q2", "a2", "b2"]
    assert [text for _, text in last.sent[:4]] == ["q1", "a1\n\nb1", "q2", "a2"]
    stored = [(message.content, message.turn) for message in store.load("a").all_messages()]
    assert stored == [("q1", 0), ("a1", 0), ("b1", 0), ("q2", 1), ("a2", 1), ("b2", 1)]


@pytest.mark.parametrize("store", [lambda: None, Store])
@pytest.mark.parametrize("is_async", [False, True])
async def test_agents_that_run_side_by_side_lose_no_slot_and_no_message(store, is_async):
    store, last, graph = store(), Model(script=["Joined"]), StateGraph(MessagesState)
    for slot in (LEFT, RIGHT):
        model = Model(script=[calls(f"set_{slot.name}", value="set"), f"{slot.name} done"])
        graph.add_node(slot.name, agent(model, store, tools=[slot_tool(slot)])).add_edge(START, slot.name)
    graph = graph.add_node("join", agent(last, store)).add_edge(["left", "right"], "join").compile(InMemorySaver())
    await graph.ainvoke({"messages": ["q"]}, ANA) if is_async else graph.invoke({"messages": ["q"]}, ANA)
    assert all(f"{name}: set" in last.text for name in ("left", "right"))
    if store:
        assert sorted(texts(store)) == sorted(["q", "left done", "right done", "Joined", *["", "Saved."] * 2])


@pytest.mark.parametrize("others", [{}, {"other": lambda _: current_context().set(LEFT, "kept")}])
def test_a_retried_branch_writes_once(others):
    count, tries = Slot("count", int), []

    def step(_):
        current_context().update(count, lambda value: (value or 0) + 1)
        tries.append(1)
        if len(tries) < 3:
            raise ValueError

    retried = RunnableLambda(step).with_retry(wait_exponential_jitter=False)
    chain = with_memory(RunnablePassthrough.assign(a=retried, **others) | PROMPT | Model(), limit=500)
    chain.invoke({"input": "Hi"}, ALICE)
    assert (chain.store.load("alice").get(count), chain.store.load("alice").get(LEFT)) == (
        1,
        "kept" if others else None,
    )


def test_a_stored_history_is_sent_but_not_streamed():
    store, model = Store(), Model(respond=lambda _: "Ok")
    graph = agent(model, store)
    for question in ("One", "Two", "Three"):
        streamed = [message.text for message, _ in graph.stream({"messages": [question]}, ANA, stream_mode="messages")]
    assert ("".join(streamed), [text for _, text in model.sent]) == ("Ok", ["One", "Ok", "Two", "Ok", "Three"])


def test_erasing_holds_when_the_thread_was_edited_too():
    store, model = Store(), Model(respond=lambda _: "Ok")
    graph = agent(model, store, InMemorySaver())
    first, reply = graph.invoke({"messages": ["My pin is QX77"]}, ANA)["messages"]
    graph.update_state(ANA, {"messages": [reply.model_copy(update={"content": "Fine"})]})
    with store.turn("a", advance=False) as chat:
        chat.remove_message(first.id)
    graph.invoke({"messages": ["Two"]}, ANA)
    assert ("QX77" in model.text, "Fine" in model.text) == (False, True)


def test_what_others_add_to_the_store_is_sent_and_stays():
    store, model = Store(), Model(respond=lambda _: "Ok")
    graph = agent(model, store, InMemorySaver())
    first = graph.invoke({"messages": ["One"]}, ANA)["messages"][0]
    with store.turn("a") as chat:
        chat.add_messages([Message("user", "By mail"), Message("assistant", "Read")])
        chat.pin(first.id)
    for question in ("Two", "Three"):
        graph.invoke({"messages": [question]}, ANA)
    assert (
        [text for _, text in model.sent] == texts(store)[:-1] == ["One", "Ok", "By mail", "Read", "Two", "Ok", "Three"]
    )
    graph.invoke({"messages": ["Four"]}, {"configurable": ANA["configurable"] | {"lens": {"messages": {"last": 1}}}})
    assert ("One" in model.text, "Two" in model.text) == (True, False)


def test_another_store_gets_the_thread_and_takes_nothing_from_it():
    saver, store = InMemorySaver(), Store()
    for question, home in (("One", Store()), ("Two", store)):
        answer = agent(Model(respond=lambda _: "Ok"), home, saver).invoke({"messages": [question]}, ANA)
    assert [message.text for message in answer["messages"]] == texts(store) == ["One", "Ok", "Two", "Ok"]


def test_a_history_that_the_client_sends_again_is_stored_once():
    store, history = Store(), []
    for question in ("One", "Two", "Three"):
        agent(Model(respond=lambda _: "Ok"), store).invoke({"messages": [*history, ("user", question)]}, ANA)
        history += [("user", question), ("ai", "Ok")]
    assert texts(store) == [text for _, text in history]


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver])
def test_a_sub_agent_with_the_same_middleware_neither_sees_nor_joins_the_chat(saver):
    store, inner = Store(), Model(respond=lambda _: "Found")
    middleware = [MosaicMiddleware(limit=4000, store=store, recall="user")]

    def delegate() -> str:
        """Hand the work on."""
        return create_agent(inner, middleware=middleware).invoke({"messages": ["A subtask"]})["messages"][-1].text

    outer = Model(script=[calls("delegate"), "Done", calls("delegate"), "Done"])
    graph = create_agent(outer, [delegate], middleware=middleware, checkpointer=saver())
    for question in ("One", "Two"):
        graph.invoke({"messages": [question]}, ANA)
    assert (texts(store), store.versions("a")) == (["One", "", "Found", "Done", "Two", "", "Found", "Done"], [])
    assert [text for _, text in inner.sent] == ["A subtask"]


def test_an_agent_does_not_guess_between_its_own_id_and_a_graphs():
    store, model = Store(), Model(respond=lambda _: "Ok")

    def serving(*keys):
        def node(state):
            for user in ("alice", "bob"):
                agent(model, store).invoke({"messages": [user]}, {"configurable": dict.fromkeys(keys, user)})

        in_sequence(None, node).invoke({"messages": []}, ANA)

    with pytest.raises(InputError, match="names two chats"):
        serving("session_id")
    serving("session_id", "thread_id")
    assert (model.text, sorted(store.chats())) == ("bob", ["alice", "bob"])


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("kinds", [[SystemMessage], [AIMessage], [SystemMessage, AIMessage]])
def test_a_greeting_before_every_question_is_stored_once_and_system_text_never(kinds, is_constant):
    store, model, constant = Store(), Model(respond=lambda _: "Ok"), [kind(kind.__name__) for kind in kinds]
    for question in ("One", "Two", "Three"):
        preamble = constant if is_constant else [kind(kind.__name__) for kind in kinds]
        agent(model, store).invoke({"messages": [*preamble, HumanMessage(question)]}, ANA)
    assert texts(store) == [
        *(kind.__name__ for kind in kinds if kind is AIMessage),
        "One",
        "Ok",
        "Two",
        "Ok",
        "Three",
        "Ok",
    ]
    assert ("One" in model.text, model.text.count("Message")) == (True, len(kinds))


@pytest.mark.parametrize("saver", [None, InMemorySaver()])
def test_what_is_added_to_the_chat_during_a_run_stays(saver):
    def look() -> str:
        """Look."""
        with store.turn("a") as chat:
            chat.add_messages([Message("user", "Meanwhile"), Message("assistant", "Noted")])
        return "Seen"

    store, model = Store(), Model(script=["Ok", calls("look"), "Done", "Bye"])
    for question in ("One", "Two", "Three"):
        agent(model, store, saver, [look]).invoke({"messages": [question]}, ANA)
    assert texts(store) == ["One", "Ok", "Two", "Meanwhile", "Noted", "", "Seen", "Done", "Three", "Bye"]
    assert model.text.count("Meanwhile") == 1


def test_a_helper_chain_in_a_tool_stores_nothing_in_the_agents_chat():
    def look() -> str:
        """Look."""
        return with_memory(Model(script=["Seen"]), store, limit=500).invoke("Well?").text

    agent(Model(script=[calls("look"), "Done"]), store := Store(), tools=[look]).invoke({"messages": ["One"]}, ANA)
    assert texts(store) == ["One", "", "Seen", "Done"]


def test_an_agent_inside_with_memory_on_the_same_store_is_stored_once():
    store, model = Store(), Model(respond=lambda _: "Ok")
    for question in ("One", "Two"):
        with_memory(agent(model, store), store, limit=4000).invoke({"messages": [question]}, ANA)
    assert texts(store) == [message.text for message in model.requests[-1]] + ["Ok"] == ["One", "Ok", "Two", "Ok"]


def test_with_memory_refuses_a_graph_that_keeps_its_own_messages():
    with pytest.raises(InputError, match="checkpointer already keeps"):
        with_memory(agent(Model(), saver=InMemorySaver()), limit=4000)


@pytest.mark.parametrize(
    "nodes",
    [
        [lambda _: {"messages": AIMessage("Ok")}],
        [lambda _: {"messages": [("ai", "Ok")]}],
        [lambda _: {"messages": [AIMessage("Ok")]}, agent(Model(respond=lambda _: "Ok"))],
        [agent(Model(respond=lambda _: "Ok")), agent(Model(respond=lambda _: "Ok"))],
    ],
    ids=["a lone message", "a pair", "a node and an agent", "two agents"],
)
def test_a_streamed_graph_stores_only_its_new_messages(nodes):
    chain = with_memory(in_sequence(None, *nodes), store := Store(), limit=4000)
    for question in ("One", "Two"):
        list(chain.stream({"messages": [question]}, ANA))
    assert texts(store) == ["One", *["Ok"] * len(nodes), "Two", *["Ok"] * len(nodes)]


def test_a_retried_pipe_stores_its_turn_once():
    failures = [OSError()]

    def flaky(reply):
        if failures:
            raise failures.pop()

    chain = with_memory(Model(respond=lambda _: "Ok"), store := Store(), limit=500).pipe(flaky)
    chain.with_retry(wait_exponential_jitter=False).invoke("One", ANA)
    assert texts(store) == ["One", "Ok"]
