"""What a user said, and what a tool did, is not lost when a call is stopped or a run fails."""

import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_core.documents import Document
from langchain_core.runnables import RunnablePassthrough
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from llama_index.core.agent.workflow import AgentStream, AgentWorkflow
from llama_index.core.base.llms.types import ChatResponse
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from openai import InternalServerError

from langchain_mosaic import MosaicMiddleware, with_memory
from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory
from mosaic import Slot, Store, current_context
from tests.langchain_adapter.fakes import PROMPT, THREAD, Model, calls
from tests.llama_index_adapter import support as llama
from tests.support.provider import Reply
from tests.support.waiting import await_until

REFUNDS = Slot("refunds", int)
STEP = ["", "Refunded."]


def refund() -> str:
    """Refund the order."""
    current_context().update(REFUNDS, lambda count: (count or 0) + 1)
    return "Refunded."


def kept(store):
    chat = store.load("alice")
    return [message.content for message in chat.all_messages()], chat.get(REFUNDS)


def memory_in(store):
    return MosaicMemory(store=store, session_id="alice")


class Hang:
    def __init__(self):
        self.started = asyncio.Event()

    async def forever(self, *_):
        self.started.set()
        await asyncio.Event().wait()

    async def cancel(self, call):
        task = asyncio.ensure_future(call)
        await self.started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


def stored_agent(model, store, saver=None, tools=(refund,), before=()):
    middleware = [*before, MosaicMiddleware(limit=2000, store=store)]
    return create_agent(model, tools, middleware=middleware, checkpointer=saver)


class TestLangChain:
    @pytest.mark.parametrize(("saver", "resumes"), [(None, False), (InMemorySaver, False), (InMemorySaver, True)])
    def test_a_failed_runs_steps_are_stored_once(self, saver, resumes):
        store, model = Store(), Model(script=[calls("refund"), OSError(), calls("refund"), "Done."])
        agent = stored_agent(model, store, saver and saver())
        with pytest.raises(OSError):  # noqa: PT011
            agent.invoke({"messages": ["One"]}, THREAD)
        assert kept(store) == (["One", *STEP], 1)
        agent.invoke(None if resumes else {"messages": ["Two"]}, THREAD)
        assert "Refunded." in str(model.requests[2])
        assert kept(store) == (["One", *STEP, *([] if resumes else ["Two"]), *STEP, "Done."], 2)

    def test_a_fallback_stores_nothing_twice(self):
        store, fallback = Store(), ModelFallbackMiddleware(Model(script=["Done."]))
        agent = stored_agent(Model(script=[calls("refund"), OSError()]), store, before=[fallback])
        agent.invoke({"messages": ["One"]}, THREAD)
        assert kept(store) == (["One", *STEP, "Done."], 1)

    def test_the_next_run_stores_the_steps_of_one_that_ended_before_its_next_model_call(self):
        store = Store()
        agent = stored_agent(Model(script=[calls("refund"), "Done."]), store, InMemorySaver())
        agent.invoke({"messages": ["One"]}, THREAD, interrupt_after=["tools"])
        agent.invoke({"messages": ["Two"]}, THREAD)
        assert kept(store) == (["One", *STEP, "Two", "Done."], 1)

    def test_an_approved_run_stores_each_step_once(self):
        def approve() -> str:
            """Ask a person."""
            return interrupt("May I?")

        store, model = Store(), Model(script=[calls("refund"), calls("approve"), "Done."])
        agent = stored_agent(model, store, InMemorySaver(), [refund, approve])
        agent.invoke({"messages": ["One"]}, THREAD)
        agent.invoke(Command(resume="Yes"), THREAD)
        assert kept(store) == (["One", *STEP, "", "Yes", "Done."], 1)

    async def test_a_cancelled_agent_keeps_the_question(self):
        store, hang = Store(), Hang()

        class Slow(Model):
            async def _agenerate(self, *_, **__):
                await hang.forever()

        await hang.cancel(stored_agent(Slow(), store).ainvoke({"messages": ["One"]}, THREAD))
        await await_until(store.chats)
        assert kept(store) == (["One"], None)

    @pytest.mark.parametrize("where", ["retriever", "chain"])
    async def test_a_stream_that_is_stopped_before_its_first_word_keeps_the_question(self, where):
        hang = Hang()
        if where == "retriever":
            chain = with_memory(PROMPT | Model(), limit=500, retriever=hang.forever)
        else:
            chain = with_memory(PROMPT | Model() | hang.forever, limit=500)
        await hang.cancel(anext(chain.astream("One", THREAD)))
        assert kept(chain.store) == (["One"], None)

    def test_a_stream_of_dicts_that_is_stopped_stores_no_other_key_as_its_reply(self):
        found = RunnablePassthrough.assign(documents=lambda _: [Document("A page.")])
        chain = with_memory(found | RunnablePassthrough.assign(answer=PROMPT | Model()), limit=500)
        stream = chain.stream({"input": "One"}, THREAD)
        assert "answer" not in next(stream)
        stream.close()
        assert kept(chain.store) == (["One"], None)


class TestLlamaIndex:
    @pytest.fixture(params=["alone", "in a workflow"])
    def runner(self, request):
        return lambda agent: agent if request.param == "alone" else AgentWorkflow([agent])

    @staticmethod
    def refund_before_an_outage(provider):
        def refund_and_fail() -> str:
            """Refund the order."""
            provider.fails = bool
            return refund()

        provider.script = [Reply(calls=[("refund_and_fail", {})])]
        return MosaicAgent(tools=[refund_and_fail], llm=llama.openai(provider))

    async def test_a_failed_runs_steps_are_stored(self, provider, runner):
        store, agent = Store(), runner(self.refund_before_an_outage(provider))
        with pytest.raises(InternalServerError):
            await agent.run("One", memory=memory_in(store))
        assert kept(store) == (["One", *STEP], 1)

    async def test_another_class_of_memory_gets_a_failed_runs_steps(self, provider, runner):
        memory = ChatMemoryBuffer.from_defaults()
        with pytest.raises(InternalServerError):
            await runner(self.refund_before_an_outage(provider)).run("One", memory=memory)
        assert [message.role for message in memory.get_all()] == ["user", "assistant", "tool"]

    async def test_a_run_that_is_stopped_in_one_tool_keeps_the_result_of_another(self, provider, runner):
        store, hang, refunded = Store(), Hang(), asyncio.Event()

        async def quick() -> str:
            """Refund the order."""
            refunded.set()
            return refund()

        async def slow() -> str:
            """Take a long time."""
            refund()
            await hang.forever()

        provider.script = [Reply(calls=[("slow", {}), ("quick", {})])]
        agent = runner(MosaicAgent(tools=[quick, slow], llm=llama.openai(provider)))
        handler = agent.run("One", memory=memory_in(store))
        await asyncio.gather(hang.started.wait(), refunded.wait())
        await handler.cancel_run()
        assert kept(store) == (["One", *STEP], 1)
        await agent.run("Two", memory=memory_in(store))
        assert "Refunded." in provider.requests[-1].text

    @pytest.mark.parametrize("keeps", [False, True])
    async def test_a_stopped_run_keeps_its_reply_so_far(self, keeps):
        class Slow(MockFunctionCallingLLM):
            async def astream_chat(self, messages, **_):
                async def pieces():
                    yield ChatResponse(message=llama.assistant("Half"), delta="Half")
                    await Hang().forever()

                return pieces()

        store = Store()
        handler = MosaicAgent(llm=Slow(), limit=2000, keep_stopped=keeps).run("One", memory=memory_in(store))
        async for event in handler.stream_events():
            if isinstance(event, AgentStream):
                await handler.cancel_run()
        assert kept(store) == (["One", "Half"] if keeps else [], None)

    async def test_a_saved_run_that_failed_later_goes_on_without_storing_a_step_twice(self, provider):
        outages = iter([bool, None])

        async def confirm(ctx: Context) -> str:
            """Ask the user."""
            await ctx.wait_for_event(HumanResponseEvent, waiter_id="ok", waiter_event=InputRequiredEvent())
            provider.fails = next(outages)
            return "Yes"

        provider.script = [Reply(calls=[("refund", {})]), Reply(calls=[("confirm", {})]), "Done."]
        store, agent = Store(), MosaicAgent(tools=[refund, confirm], llm=llama.openai(provider))
        handler = agent.run("One", memory=memory_in(store))
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                saved = json.dumps(handler.ctx.to_dict())
                await handler.cancel_run()

        async def resume():
            resumed = agent.run(ctx=Context.from_dict(agent, json.loads(saved)))
            resumed.ctx.send_event(HumanResponseEvent(response="Yes"))
            await asyncio.wait_for(resumed, 10)

        with pytest.raises(InternalServerError):
            await resume()
        provider.fails = None
        await resume()
        assert kept(store) == (["One", *STEP, "", "Yes", "Yes", "Done."], 1)  # `confirm` has run twice

    async def test_a_stream_that_is_stopped_during_retrieval_keeps_the_question(self):
        store, hang = Store(), Hang()

        class Slow(BaseRetriever):
            _retrieve = None

            async def _aretrieve(self, query_bundle):
                await hang.forever()

        await hang.cancel(MosaicChatEngine(Slow(), llama.Model(), memory_in(store)).astream_chat("One"))
        assert kept(store) == (["One"], None)
