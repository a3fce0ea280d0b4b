"""Erasure and ownership for agents whose threads a checkpointer holds."""

from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelRetryMiddleware,
    SummarizationMiddleware,
    ToolRetryMiddleware,
    before_model,
    wrap_model_call,
)
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from langchain_mosaic import MosaicMiddleware, with_memory
from mosaic import ConflictError, InputError, Slot, Store, current_context
from mosaic.chat import saved_changes
from tests.langchain_adapter.fakes import Model, calls
from tests.langchain_adapter.test_stored_threads import ANA, in_sequence, texts

BOB = {"configurable": {"thread_id": "a", "user_id": "bob"}}
UNNAMED = {"configurable": {"thread_id": "a"}}
PIN = Slot("pin", str)
ALLERGIES = Slot("allergies", list[str], scope="user")
WHOLE = {
    "chat": lambda store, **more: store.delete("a", **more),
    "user": lambda store, **more: store.delete_user("ana", **more),
}


def approve() -> str:
    """Ask a person."""
    return interrupt("May I?")


def note_pin() -> str:
    """Note the pin."""
    current_context().set(PIN, "QX77")
    return "Noted"


def agent(model, store, saver, tools=(approve, note_pin), before=(), **keywords):
    middleware = [*before, MosaicMiddleware(limit=4000, store=store)]
    return create_agent(model, list(tools), middleware=middleware, checkpointer=saver, **keywords)


def retrying():
    return [ModelRetryMiddleware(max_retries=0), ToolRetryMiddleware(max_retries=0)]


def edit_or_remove(store, how, place=0):
    with store.turn("a", advance=False) as chat:
        message_id = chat.all_messages()[place].id
        chat.remove_message(message_id) if how == "remove" else chat.edit_message(message_id, "My pin is secret")


@pytest.mark.parametrize("erase", WHOLE.values(), ids=WHOLE)
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_run_that_is_in_a_tool_writes_nothing_back(erase, is_async):
    def slow() -> str:
        """Take a while."""
        erase(store, checkpointer=saver)
        return "Done"

    store, saver, model = Store(), InMemorySaver(), Model(script=["Ok", calls("slow")])
    graph = agent(model, store, saver, [slow], retrying())
    graph.invoke({"messages": ["My pin is QX77"]}, ANA)
    options = {"input": {"messages": ["Go"]}, "config": ANA, "durability": "sync"}
    with pytest.raises(ConflictError):
        await graph.ainvoke(**options) if is_async else graph.invoke(**options)
    assert (store.chats(), len(model.requests), list(saver.list(UNNAMED))) == ([], 2, [])


@pytest.mark.parametrize("erase", WHOLE.values(), ids=WHOLE)
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("earlier_steps", [[], [calls("note_pin")]])
def test_a_paused_run_ends_with_its_chat_and_the_thread_starts_afresh(erase, is_nested, earlier_steps):
    store, saver, model = Store(), InMemorySaver(), Model(script=[*earlier_steps, calls("approve")])
    graph = in_sequence(saver, agent(model, store, None)) if is_nested else agent(model, store, saver)
    graph.invoke({"messages": ["My pin is QX77"]}, ANA)
    erase(store)
    sent = len(model.requests)
    with pytest.raises(ConflictError):
        graph.invoke(Command(resume="Yes"), ANA)
    assert (len(model.requests), store.chats()) == (sent, [])
    for question in ("Afresh", "Again"):
        graph.invoke({"messages": [question]}, ANA)
        assert "QX77" not in model.text + str(store.export_user("ana"))
    assert texts(store) == ["Afresh", "All is well.", "Again", "All is well."]


@pytest.mark.parametrize("how", ["remove", "edit"])
@pytest.mark.parametrize("is_summarized", [False, True])
def test_a_paused_run_goes_on_without_an_erased_message(how, is_summarized):
    store, model = Store(), Model(script=["Ok", calls("approve")])
    summarizer = Model(respond=lambda asked: "The pin is QX77" if "QX77" in asked[0].text else "Nothing")
    summarizing = SummarizationMiddleware(summarizer, trigger=("messages", 3), keep=("messages", 1))
    graph = agent(model, store, InMemorySaver(), before=[summarizing] if is_summarized else [])
    for question in ("My pin is QX77", "Go"):
        graph.invoke({"messages": [question]}, ANA)
    edit_or_remove(store, how)
    for given in (Command(resume="Yes"), {"messages": ["Next"]}):
        graph.invoke(given, ANA)
        assert "QX77" not in model.text + str(store.export_user("ana"))
    assert texts(store)[-6:] == ["Go", "", "Yes", "All is well.", "Next", "All is well."]


@pytest.mark.parametrize("how", ["remove", "edit"])
def test_a_message_that_a_failed_run_stored_stays_erased(how):
    def look() -> str:
        """Look."""
        return "The pin is QX77"

    store, model = Store(), Model(script=[calls("look"), OSError()])
    graph = agent(model, store, InMemorySaver(), [look])
    with pytest.raises(OSError):  # noqa: PT011
        graph.invoke({"messages": ["Go"]}, ANA)
    edit_or_remove(store, how, -1)
    for given in (None, {"messages": ["Next"]}):
        graph.invoke(given, ANA)
        assert "QX77" not in model.text + str(store.export_user("ana"))


def test_an_old_checkpoint_does_not_bring_a_deleted_chat_back():
    store, model = Store(), Model()
    graph = agent(model, store, InMemorySaver())
    graph.invoke({"messages": ["My pin is QX77"]}, ANA)
    old = {"configurable": graph.get_state(ANA).config["configurable"] | ANA["configurable"]}
    store.delete("a")
    for config in (ANA, old):
        graph.invoke({"messages": ["Afresh"]}, config)
        assert "QX77" not in model.text + str(texts(store))


@pytest.mark.parametrize("is_in_input", [False, True])
def test_a_message_that_the_application_removes_from_the_thread_is_erased(is_in_input):
    store = Store()
    graph = agent(Model(), store, InMemorySaver())
    removal = RemoveMessage(graph.invoke({"messages": ["My kayak is called Puffin"]}, ANA)["messages"][0].id)
    if not is_in_input:
        graph.update_state(ANA, {"messages": [removal]})
    graph.invoke({"messages": [removal, "Two"] if is_in_input else ["Two"]}, ANA)
    assert (store.search("kayak", user="ana"), texts(store)) == ([], ["All is well.", "Two", "All is well."])


def test_what_middleware_trims_stays_stored():
    @before_model
    def trim(state, runtime):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-1]]}

    store, model = Store(), Model(script=["Ok", OSError(), "Ok", "Ok"])
    graph = agent(model, store, InMemorySaver(), before=[trim])
    graph.invoke({"messages": ["One"]}, ANA)
    with pytest.raises(OSError):  # noqa: PT011
        graph.invoke({"messages": ["Fails"]}, ANA)
    for question in ("Two", "Three"):
        graph.invoke({"messages": [question]}, ANA)
    assert texts(store)[::2] == ["One", "Two", "Three"]


@dataclass
class Caller:
    user_id: str


@pytest.mark.parametrize("context", [Caller, lambda user: {"user_id": user}])
@pytest.mark.parametrize("shape", ["agent", "node", "wrapped"])
def test_the_user_may_be_named_in_the_graphs_context(context, shape):
    store = Store()
    chain = with_memory(Model(), store, limit=500)
    graph = {
        "agent": agent(Model(), store, InMemorySaver()),
        "node": in_sequence(None, lambda state: {"messages": [chain.invoke(state["messages"])]}),
        "wrapped": with_memory(create_agent(Model()), store, limit=500),
    }[shape]
    graph.invoke({"messages": ["Mine"]}, UNNAMED, context=context("ana"))
    for config, cause in [(UNNAMED, "another user"), (ANA, "different users")]:
        with pytest.raises(InputError, match=cause):
            graph.invoke({"messages": ["From a stranger"]}, config, context=context("bob"))
    assert (texts(store), store.delete_user("ana")) == (["Mine", "All is well."], ["a"])


def test_a_chat_has_its_owner_before_the_model_is_called():
    @before_model
    def ask_first(state, runtime):
        interrupt("May I?")

    store, model = Store(), Model()
    graph = agent(model, store, InMemorySaver(), before=[ask_first])
    graph.invoke({"messages": ["Mine"]}, ANA)
    assert store.chats(user="ana") == ["a"]
    with pytest.raises(InputError, match="another user"):
        graph.invoke({"messages": ["From a stranger"]}, BOB)
    graph.invoke({"messages": ["Again"]}, ANA)
    graph.invoke(Command(resume="Yes"), ANA)
    assert (texts(store), store.load("a").all_messages()[0].turn) == (["Mine", "Again", "All is well."], 0)


@wrap_model_call
def apologize(request, handler):
    try:
        return handler(request)
    except Exception:
        return AIMessage("Sorry")


@pytest.mark.parametrize("before", [retrying, lambda: [apologize]])
def test_a_refused_call_writes_nothing_whatever_catches_errors(before):
    store = Store()
    graph = agent(Model(), store, InMemorySaver(), before=before())
    thread = graph.invoke({"messages": ["Mine"]}, ANA)["messages"]
    with pytest.raises(InputError, match="another user"):
        graph.invoke({"messages": ["From a stranger", ("ai", "Made up"), "More"]}, BOB)
    assert graph.get_state(ANA).values["messages"] == thread
    graph.invoke({"messages": ["Again"]}, ANA)
    assert texts(store) == ["Mine", "All is well.", "Again", "All is well."]


def test_a_refused_call_erases_nothing():
    store = Store()
    graph = agent(Model(), store, InMemorySaver())
    first = graph.invoke({"messages": ["Mine"]}, ANA)["messages"][0]
    with pytest.raises(InputError, match="another user"):
        graph.invoke({"messages": [RemoveMessage(first.id), "From a stranger"]}, BOB)
    graph.invoke({"messages": ["Again"]}, ANA)
    assert texts(store)[::2] == ["Mine", "Again"]


def test_another_user_cannot_approve_a_run():
    store = Store()
    graph = agent(Model(script=[calls("approve")]), store, InMemorySaver(), before=retrying())
    graph.invoke({"messages": ["Mine"]}, ANA)
    with pytest.raises(InputError, match="another user"):
        graph.invoke(Command(resume="Yes"), BOB)
    graph.invoke(Command(resume="Yes"), ANA)
    assert texts(store) == ["Mine", "", "Yes", "All is well."]


@pytest.mark.parametrize(
    ("steps", "allergies"),
    [
        ([calls("set_fish", "approve")], ["fish"]),
        ([calls("add_fish", "approve")], ["nuts", "fish"]),
        ([calls("add_fish"), calls("approve")], ["fish", "nuts"]),
        ([calls("approve"), calls("add_fish")], ["nuts", "fish"]),
    ],
)
def test_another_chats_write_to_a_users_slot_loses_no_run(steps, allergies):
    graph = paused_and_overtaken(steps, store := Store())
    graph.invoke(Command(resume="Refunded"), ANA)
    graph.invoke({"messages": ["Thanks"]}, ANA)
    assert ("Refunded" in texts(store), store.load("a").get(ALLERGIES)) == (True, allergies)


def set_fish() -> str:
    """Set it."""
    current_context().set(ALLERGIES, ["fish"])
    return "Done"


def add_fish() -> str:
    """Add to it."""
    current_context().update(ALLERGIES, lambda known: [*(known or []), "fish"])
    return "Done"


def paused_and_overtaken(steps, store):
    graph = agent(Model(script=list(steps)), store, InMemorySaver(), [set_fish, add_fish, approve])
    graph.invoke({"messages": ["Refund me"]}, ANA)
    with store.turn("b", user="ana") as other:
        other.update(ALLERGIES, lambda known: [*(known or []), "nuts"])
    return graph


def test_an_update_that_another_process_cannot_make_again_raises_and_the_chat_goes_on():
    graph = paused_and_overtaken([calls("add_fish", "approve")], store := Store())
    saved_changes._updates.clear()
    with pytest.raises(ConflictError, match="allergies"):
        graph.invoke(Command(resume="Refunded"), ANA)
    graph.invoke({"messages": ["Thanks"]}, ANA)
    assert ("Refunded" in texts(store), store.load("a").get(ALLERGIES)) == (True, ["nuts"])


def test_an_overtaken_update_of_a_failed_run_is_made_by_the_next_run():
    @before_model
    def fail_once(state, runtime):
        if state["messages"][-1].type == "tool":
            raise RuntimeError("down")

    graph = agent(Model(script=[calls("add_fish")]), store := Store(), InMemorySaver(), [add_fish], [fail_once])
    with pytest.raises(RuntimeError, match="down"):
        graph.invoke({"messages": ["No fish"]}, ANA)
    with store.turn("b", user="ana") as other:
        other.set(ALLERGIES, ["nuts"])
    for _ in range(2):
        graph.invoke({"messages": ["Thanks"]}, ANA)
    assert store.load("a").get(ALLERGIES) == ["nuts", "fish"]
