import asyncio
import json

import pytest
from llama_index.core.agent.workflow import AgentStream, AgentWorkflow, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.core.workflow.errors import WorkflowRuntimeError
from pydantic import BaseModel

from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory, slot_tool
from mosaic import ConflictError, ContextManager, InputError, Slot, current_context
from tests.llama_index_adapter.support import Model, openai, prose, small_talk, stored, texts, user
from tests.support.provider import Reply

CART = Slot("cart", list[str])


def read(page: int) -> str:
    """Read a page of the manual."""
    return prose(3000, page)


def add(part: str) -> str:
    """Add a part to the cart."""
    current_context().update(CART, lambda cart: [*(cart or []), part])
    return "Added."


def calls(name, count):
    return [Reply(calls=[(name, {"page": n} if name == "read" else {"part": f"p{n}"})]) for n in range(count)]


def roles(context):
    return [message.role for message in context.all_messages()]


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_long_run_fits_at_every_step_and_is_stored_whole(provider, store, streaming):
    provider.limit, provider.script = 700, calls("read", 12)
    memory = MosaicMemory(store=store, session_id="a", chat_history=small_talk(20))
    agent = MosaicAgent(
        tools=[read, add], llm=openai(provider), limit=700, system_prompt=prose(100), streaming=streaming
    )
    output = await agent.run("Read it all", memory=memory)
    assert (len(provider.requests), len(output.tool_calls)) == (13, 12)
    assert all("Read it all" in request.text for request in provider.requests)
    new = store.load("a").all_messages()[40:]
    assert texts(new[2::2]) == [read(page) for page in range(12)]
    assert {message.turn for message in new} == {20}
    assert memory.report.limit == 700


async def test_the_record_is_the_same_streamed_or_not(provider):
    records = []
    for streaming in (True, False):
        memory = MosaicMemory()
        await MosaicAgent(tools=[add], llm=openai(provider), streaming=streaming).run("use add", memory=memory)
        records.append([(m.content, m.blocks, m.native, len(m.tool_calls)) for m in memory.context.all_messages()])
    assert records[0] == records[1]


async def test_parallel_tools_share_the_turn_and_the_next_step_sees_their_writes(provider):
    provider.script = [Reply(calls=[("add", {"part": part}) for part in "abcd"])]
    memory = MosaicMemory()
    await MosaicAgent(tools=[add], llm=openai(provider)).run("Add them", memory=memory)
    assert sorted(memory.context.get(CART)) == list("abcd")
    assert "cart: [" in provider.requests[1].turns[-1].results[-1][1]


async def test_a_tool_that_fails_writes_nothing_and_parallel_ones_have_their_own_transactions(provider):
    meeting = asyncio.Barrier(2)

    async def order(part: str) -> str:
        """Order a part."""
        with current_context().begin_turn():
            add(part)
            await meeting.wait()
        if part == "bad":
            raise LookupError("No such part")
        return "Ordered."

    provider.script = [Reply(calls=[("order", {"part": part}) for part in ("bad", "good")])]
    memory = MosaicMemory()
    await MosaicAgent(tools=[order], llm=openai(provider)).run("Order", memory=memory)
    assert memory.context.get(CART) == ["good"]
    assert "No such part" in provider.requests[1].text


async def test_overlapping_updates_of_one_slot_both_land(provider):
    meeting = asyncio.Barrier(2)

    async def order(part: str) -> str:
        """Order two of a part."""
        add(part)
        await meeting.wait()
        return add(part)

    provider.script = [Reply(calls=[("order", {"part": part}) for part in "ab"])]
    memory = MosaicMemory()
    await MosaicAgent(tools=[order], llm=openai(provider)).run("Order", memory=memory)
    assert sorted(memory.context.get(CART)) == list("aabb")


async def test_a_reused_context_remembers_with_no_set_up(provider):
    agent = MosaicAgent(tools=[add], llm=openai(provider))
    ctx = Context(agent)
    await agent.run("use add", ctx=ctx)
    await agent.run("use add", ctx=ctx)
    await agent.run("use add")
    assert (await ctx.store.get("memory")).context.get(CART) == ["pump", "pump"]
    assert len(provider.requests[-1].turns) == 3


async def test_a_run_that_is_out_of_steps_keeps_those_that_ran(provider):
    provider.script = calls("add", 2)
    agent, memory = MosaicAgent(tools=[add], llm=openai(provider)), MosaicMemory()
    ctx = Context(agent)
    await ctx.store.set("max_iterations", 2)
    with pytest.raises(WorkflowRuntimeError):
        await agent.run("First", memory=memory, ctx=ctx)
    await agent.run("Kept", ctx=ctx)
    assert "Added." in provider.requests[-1].text
    assert (roles(memory.context), memory.context.get(CART)) == (
        ["user", "assistant", "tool", "user", "assistant"],
        ["p0"],
    )


async def test_an_agent_workflow_that_is_out_of_steps_keeps_those_that_ran(provider):
    provider.script = calls("add", 2)
    workflow, memory = AgentWorkflow([MosaicAgent(tools=[add], llm=openai(provider))]), MosaicMemory()
    ctx = Context(workflow)
    with pytest.raises(WorkflowRuntimeError):
        await workflow.run("Again", memory=memory, ctx=ctx, max_iterations=2)
    await workflow.run("Again", ctx=ctx)
    assert (roles(memory.context), memory.context.get(CART)) == (
        ["user", "assistant", "tool", "user", "assistant"],
        ["p0"],
    )


async def test_the_last_call_of_a_run_that_is_out_of_steps_fits_too(provider):
    provider.limit, provider.script = 600, [*calls("read", 3), "Enough."]
    memory, agent = MosaicMemory(), MosaicAgent(tools=[read], llm=openai(provider), limit=600)
    output = await agent.run("Read", memory=memory, max_iterations=3, early_stopping_method="generate")
    assert str(output) == stored(memory.context)[-1] == "Enough."
    assert stored(memory.context).count("Enough.") == 1
    assert "maximum" in provider.requests[-1].text


async def test_structured_output_fits_too(provider):
    class Answer(BaseModel):
        part: str

    provider.limit = 600
    agent = MosaicAgent(tools=[read], llm=openai(provider), limit=600, output_cls=Answer, system_prompt=prose(50))
    output = await agent.run("use read", memory=MosaicMemory(chat_history=small_talk(100, words=1)))
    assert output.structured_response == {"part": "pump"}
    assert "all is well" in provider.requests[-1].text


async def test_a_direct_result_ends_the_run_with_every_call_answered(provider):
    provider.script = [Reply(calls=[("add", {"part": "a"}), ("read", {"page": 1})])]
    memory, tools = MosaicMemory(), [FunctionTool.from_defaults(add, return_direct=True), read]
    assert str(await MosaicAgent(tools=tools, llm=openai(provider)).run("Go", memory=memory)) == "Added."
    assert roles(memory.context) == ["user", "assistant", "tool", "tool", "assistant"]


async def test_the_workflows_state_is_sent_and_not_stored(provider):
    memory = MosaicMemory()
    await MosaicAgent(llm=openai(provider), initial_state={"shop": "north"}).run("Hi", memory=memory)
    assert provider.requests[0].text.count("north") == 1
    assert stored(memory.context)[0] == "Hi"


async def test_chat_history_may_hold_the_question(provider):
    memory, agent = MosaicMemory(), MosaicAgent(llm=openai(provider))
    await agent.run(chat_history=[*small_talk(1), user("Why?")], memory=memory)
    assert (provider.requests[0].question, len(memory.get_all())) == ("Why?", 4)
    with pytest.raises(InputError, match="no question"):
        await agent.run(memory=memory)


@pytest.mark.filterwarnings("ignore:Skipping serialization")  # a ChatMemoryBuffer does not survive reuse
async def test_another_class_of_memory_gets_the_run_and_slots_last(provider):
    provider.limit = 500
    memory, agent = (
        ChatMemoryBuffer.from_defaults(small_talk(20)),
        MosaicAgent(tools=[read, add], llm=openai(provider), limit=500),
    )
    ctx = Context(agent)
    await agent.run("use add, use read", memory=memory, ctx=ctx)
    assert [message.role for message in memory.get_all()[40:]] == ["user", "assistant", "tool", "tool", "assistant"]
    await agent.run("And now?", memory=memory, ctx=ctx)
    assert 'cart: ["pump"]' in provider.requests[-1].text


@pytest.mark.parametrize("memory", [None, MosaicMemory], ids=["default memory", "MosaicMemory"])
async def test_inside_an_agent_workflow(provider, store, memory):
    handoff = Reply(calls=[("handoff", {"to_agent": "parts", "reason": "stock"})])
    provider.limit, provider.script = 600, [*calls("read", 1), handoff, *calls("add", 1), *calls("read", 1)]
    agents = [
        MosaicAgent(name=name, description=name, tools=[read, add], llm=openai(provider), limit=600)
        for name in ("desk", "parts")
    ]
    MosaicMemory(store=store, session_id="a", chat_history=small_talk(2))
    async with store.turn("a"):
        await AgentWorkflow(agents, root_agent="desk").run("Go", memory=memory and memory())
    context = store.load("a")
    assert context.get(CART) == ["p0"]
    assert roles(context)[4:] == ["user", *["assistant", "tool"] * 4, "assistant"]
    assert stored(context)[:4] == texts(small_talk(2))


async def test_an_engine_inside_a_tool_keeps_to_its_own_chat(provider):
    def consult() -> str:
        """Ask a colleague."""
        return str(MosaicChatEngine(llm=Model()).chat("Inner question"))

    memory = MosaicMemory()
    await MosaicAgent(tools=[consult], llm=openai(provider)).run("use consult", memory=memory)
    assert roles(memory.context) == ["user", "assistant", "tool", "assistant"]


async def test_a_summarizers_tokens_are_not_in_the_stream(provider):
    provider.respond = lambda request: "SUMMARY" if "running summary" in request.text else "Answer"
    agent = MosaicAgent(llm=openai(provider), limit=600, summarizer=openai(provider))
    handler = agent.run("Why?", memory=MosaicMemory(chat_history=small_talk(30)))
    deltas = [event.delta async for event in handler.stream_events() if isinstance(event, AgentStream)]
    assert "".join(deltas) == str(await handler) == "Answer"
    assert "SUMMARY" in provider.requests[-1].text


async def test_it_is_a_function_agent_that_needs_a_model_with_tools():
    agent = MosaicAgent(tools=[add], llm=Model())
    assert isinstance(agent, FunctionAgent)
    assert agent.tools[0].real_fn is add
    with pytest.raises(InputError, match="calls functions"):
        await agent.run("Hi")


class TestWaitingForAHuman:
    @pytest.fixture
    async def paused(self, provider, store):
        async def confirm(ctx: Context) -> str:
            """Ask the user."""
            add("asked")  # a tool that waits runs again from its start
            answer = await ctx.wait_for_event(HumanResponseEvent, waiter_id="ok", waiter_event=InputRequiredEvent())
            return add(answer.response)

        provider.script = [*calls("add", 1), Reply(calls=[("confirm", {})])]
        agent = MosaicAgent(tools=[add, confirm], llm=openai(provider))
        handler = agent.run("Order", memory=MosaicMemory(store=store, session_id="a"))
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                break
        saved = json.dumps(handler.ctx.to_dict())
        await handler.cancel_run()
        assert store.chats() == []

        async def resume():
            resumed = agent.run(ctx=Context.from_dict(agent, json.loads(saved)))
            resumed.ctx.send_event(HumanResponseEvent(response="approved"))
            await asyncio.wait_for(resumed, 10)

        return resume

    async def test_a_saved_run_goes_on(self, paused, store):
        MosaicMemory(store=store, session_id="a").put_messages(small_talk(1))
        await paused()
        assert store.load("a").get(CART) == ["p0", "asked", "approved"]
        assert roles(store.load("a"))[2:] == ["user", "assistant", "tool", "assistant", "tool", "assistant"]

    async def test_a_saved_run_sends_and_stores_nothing_after_an_erasure(self, paused, store, provider):
        store.delete("a")
        sent = len(provider.requests)
        with pytest.raises(ConflictError, match="deleted"):
            await paused()
        assert (store.chats(), len(provider.requests)) == ([], sent)

    async def test_a_slot_that_was_written_meanwhile_is_a_conflict(self, paused, store):
        with store.turn("a") as context:
            context.set(CART, ["other"])
        with pytest.raises(ConflictError, match="'cart'"):
            await paused()
        assert store.load("a").get(CART) == ["other"]


def scripted(sent, *script):
    steps = iter(script)

    def respond(messages, **keywords):
        sent.append((messages, [tool.metadata.name for tool in keywords.get("tools") or ()]))
        if step := next(steps, None):
            block = ToolCallBlock(tool_call_id=f"c{len(sent)}", tool_name=step[0], tool_kwargs=step[1])
            return ChatMessage(role="assistant", blocks=[block])
        return ChatMessage("Done.", role="assistant")

    return MockFunctionCallingLLM(response_generator=respond)


def long_report() -> str:
    """Fetch the report."""
    return "\n".join(f"Line {n}: {prose(12, n)}" for n in range(900))


async def test_it_fetches_what_was_cut():
    llm = scripted(sent := [], ("long_report", {}), ("search_history", {"query": "Line 450:"}))
    await MosaicAgent(tools=[long_report], llm=llm, limit=4000).run("Go.")
    assert ["Line 450:" in messages[-1].content for messages, _ in sent] == [False, False, True]


@pytest.mark.parametrize(("options", "count"), [({}, 3), ({"history_tools": False}, 1), ({"limit": 900}, 1)])
async def test_the_history_tools_are_offered_where_they_are_of_use(provider, options, count):
    await MosaicAgent(tools=[long_report], llm=openai(provider), **{"limit": 8000, **options}).run("Go.")
    assert len(provider.requests[0].body["tools"]) == count


async def test_the_model_writes_a_slot_and_learns_of_a_bad_value():
    notes, context = Slot("notes", list[int]), ContextManager()
    llm = scripted(sent := [], ("set_notes", {"value": ["x"]}), ("set_notes", {"value": [1, 2]}))
    await MosaicAgent(tools=[slot_tool(notes)], llm=llm, limit=2000, context=context).run("Go.")
    assert (sent[1][0][-1].content.startswith("Error"), context.get(notes)) == (True, [1, 2])
