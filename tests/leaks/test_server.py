"""One component for all users, under a real server. No request and no stored chat may hold two users' text."""

import asyncio
import gc
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest
import uvicorn
from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import AgentStream
from llama_index.core.chat_engine import SimpleChatEngine
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

from langchain_mosaic import MosaicMiddleware, MosaicPromptTemplate, with_memory
from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory, MosaicSynthesizer
from mosaic import InputError, Store, TransactionError
from tests.contract.drivers import MosaicChatMessageHistory
from tests.llama_index_adapter.support import openai
from tests.support.provider import Provider
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

USERS = ["alice", "bob", "carol"]
ROUNDS = 2


def users_in(text):
    return set(re.findall(r"secret of (\w+)", text))


class Adapter:
    """`stream` and `astream` answer in whichever chat the component finds, unless they are given a `user`."""

    stores_messages = True

    def __init__(self, provider, store):
        self.store = store
        self.chat_model = ChatOpenAI(model="gpt-4o", base_url=provider.openai_url, api_key="none", max_retries=0)
        self.llm = openai(provider, reuse_client=False)
        self.component = self.build()

    def memory(self, user):
        return user and MosaicMemory(store=self.store, session_id=user)

    def stream(self, text, user=None):
        async def whole():
            return [piece async for piece in self.astream(text, user)]

        yield from asyncio.run(whole())


class Chain(Adapter):
    def build(self):
        prompt = ChatPromptTemplate([MessagesPlaceholder("history"), ("human", "{input}")])
        return with_memory(prompt | self.chat_model, self.store, limit=2000)

    def stream(self, text, user=None):
        yield from (chunk.text for chunk in self.component.stream(text, {"configurable": {"session_id": user}}))

    async def astream(self, text, user=None):
        async for chunk in self.component.astream(text, {"configurable": {"session_id": user}}):
            yield chunk.text


class Template(Chain):
    stores_messages = False

    def build(self):
        return MosaicPromptTemplate.from_template("{input}", limit=2000) | self.chat_model


class History(Adapter):
    def build(self):
        return MosaicChatMessageHistory(limit=2000)

    async def astream(self, text, user=None):
        history = MosaicChatMessageHistory(self.store, user) if user else self.component
        reply = self.chat_model.invoke([*history.messages, text])
        history.add_messages([("user", text), reply])
        yield reply.text


class Middleware(Adapter):
    stores_messages = False

    def build(self):
        middleware = [MosaicMiddleware(limit=2000)]
        return [create_agent(self.chat_model, middleware=middleware, checkpointer=s) for s in (None, InMemorySaver())]

    def stream(self, text, user=None):
        arguments = {"messages": [text]}, {"configurable": {"thread_id": user}} if user else None
        yield from (chunk.text for chunk, _ in self.component[bool(user)].stream(*arguments, stream_mode="messages"))

    async def astream(self, text, user=None):
        yield "".join(await asyncio.to_thread(list, self.stream(text, user)))


class ChatEngine(Adapter):
    def build(self):
        return MosaicChatEngine(llm=self.llm)

    def stream(self, text, user=None):
        yield from self.component.stream_chat(text, memory=self.memory(user)).response_gen

    async def astream(self, text, user=None):
        async for piece in (await self.component.astream_chat(text, memory=self.memory(user))).async_response_gen():
            yield piece


class StockEngine(Adapter):
    def build(self):
        return SimpleChatEngine.from_defaults(llm=self.llm, memory=MosaicMemory())

    async def astream(self, text, user=None):
        engine = SimpleChatEngine.from_defaults(llm=self.llm, memory=self.memory(user)) if user else self.component
        yield str(await engine.achat(text))


class Agent(Adapter):
    stores_messages = False

    def build(self):
        return MosaicAgent(llm=self.llm)

    async def astream(self, text, user=None):
        handler = self.component.run(text, memory=self.memory(user))
        async for event in handler.stream_events():
            if isinstance(event, AgentStream):
                yield event.delta
        await handler


class Synthesizer(Adapter):
    stores_messages = False

    def build(self):
        return MosaicSynthesizer(llm=self.llm, streaming=True)

    def stream(self, text, user=None):
        yield from self.component.synthesize(text, []).response_gen

    async def astream(self, text, user=None):
        async for piece in (await self.component.asynthesize(text, [])).async_response_gen():
            yield piece


ADAPTERS = [Chain, Template, History, Middleware, ChatEngine, StockEngine, Agent, Synthesizer]


def ways(adapter, store):
    """Ways to answer one user. Each is a generator of the reply's pieces, or a function for a background task."""

    def by_id(user, text):
        yield "."
        yield from adapter.stream(text, user)

    async def by_id_async(user, text):
        yield "."
        async for piece in adapter.astream(text, user):
            yield piece

    def by_context(user, text):
        with store.turn(user) as context:
            yield "."
            yield from context.run(adapter.stream, text)

    async def by_context_async(user, text):
        async with store.turn(user) as context:
            yield "."
            async for piece in context.run(adapter.astream, text):
                yield piece

    def by_context_in_thread(user, text):
        with store.turn(user) as context, ThreadPoolExecutor(1) as thread:
            yield "".join(thread.submit(list, context.run(adapter.stream, text)).result())

    def unnamed(user, text):
        with store.turn(user):
            yield "."
            yield from adapter.stream(text)

    async def unnamed_async(user, text):
        async with store.turn(user):
            yield "."
            async for piece in adapter.astream(text):
                yield piece

    def unnamed_by_hand(user, text):
        turn = store.turn(user)
        turn.open()
        yield from adapter.stream(text)
        turn.commit()

    def unnamed_in_thread(user, text):
        with store.turn(user), ThreadPoolExecutor(1) as thread:
            yield "".join(thread.submit(list, adapter.stream(text)).result())

    return {name: way for name, way in locals().items() if name.startswith(("by_", "unnamed"))}


def refusals_as_text(pieces):
    try:
        yield from pieces
    except (InputError, TransactionError) as error:
        yield f"refused: {error}"


async def async_refusals_as_text(pieces):
    try:
        async for piece in pieces:
            yield piece
    except (InputError, TransactionError) as error:
        yield f"refused: {error}"


@contextmanager
def serving(ways, finished):
    async def answer(request):
        way, user = request.path_params["way"], request.path_params["user"]
        pieces = ways[way](user, f"The secret of {user}")
        if way.endswith("async"):
            return StreamingResponse(async_refusals_as_text(pieces))
        if "background" in request.query_params:
            task = BackgroundTask(lambda: finished.append("".join(refusals_as_text(pieces))))
            return PlainTextResponse("", background=task)
        return StreamingResponse(refusals_as_text(pieces))

    app = Starlette(routes=[Route("/{way}/{user}", answer)])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60
            ) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module", autouse=True)
def no_leftovers():
    """What these tests leave open is collected under their own warning filter, and so fails no later test."""
    yield
    gc.collect()


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
    assert provider.refusals == []


@pytest.fixture
def store(provider):
    """Each user's chat starts with their secret. At the end, no request and no chat has two users' text."""
    store = Store()
    for user in USERS:
        with store.turn(user) as context:
            context.add_messages([{"role": "user", "content": f"Old secret of {user}"}])
            context.add_message("assistant", "Noted.")
    yield store
    assert [request.text for request in provider.requests if len(users_in(request.text)) > 1] == []
    assert {user: users_in(str(store.snapshot(user))) for user in store.chats()} == {user: {user} for user in USERS}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_named_calls_are_answered_and_others_are_right_or_refused(kind, provider, store):
    finished, all_ways = [], ways(kind(provider, store), store)
    with serving(all_ways, finished) as client, ThreadPoolExecutor(len(USERS)) as browsers:
        for way in sorted(all_ways, reverse=True):  # unnamed first, before a component has seen any turn
            before, sent = len(store.load("alice").all_messages()), len(provider.requests)
            paths = [f"/{way}/{user}" for user in USERS] * ROUNDS
            replies = [response.raise_for_status().text for response in browsers.map(client.get, paths)]
            refused = [reply for reply in replies if "refused" in reply]
            assert all(re.search("Name the chat|which chat", reply) for reply in refused)
            if way.startswith("by_"):
                assert [users_in(reply) for reply in replies] == [{user} for user in USERS] * ROUNDS, way
            if way.startswith("by_context") and kind is not Middleware:
                assert all("Old secret" in request.text for request in provider.requests[sent:]), way
            if kind.stores_messages and not refused:
                assert len(store.load("alice").all_messages()) == before + 2 * ROUNDS, way
        for user in USERS:
            client.get(f"/unnamed/{user}?background")
        wait_until(lambda: len(finished) == len(USERS))
    assert sorted(map(tuple, map(users_in, finished))) == [(user,) for user in USERS]


@pytest.mark.parametrize("kind", ADAPTERS)
@pytest.mark.parametrize("way", ["unnamed", "by_context", "by_id"])
def test_generators_that_take_turns_on_one_thread(kind, way, provider, store):
    answer = ways(kind(provider, store), store)[way]
    streams = [refusals_as_text(answer(user, f"The secret of {user}")) for user in USERS[:2]]
    assert list(map(next, streams)) == [".", "."]
    first, second = map("".join, streams)
    assert "two chats" in first if way == "unnamed" else users_in(first) == {"alice"}
    assert users_in(second) == {"bob"}


@pytest.mark.parametrize("kind", ADAPTERS)
async def test_a_task_that_outlives_its_turn_is_no_longer_in_it(kind, provider, store):
    adapter, ended = kind(provider, store), asyncio.Event()

    async def later():
        await ended.wait()
        return "".join([piece async for piece in async_refusals_as_text(adapter.astream("The secret of bob"))])

    async with store.turn("alice"):
        task = asyncio.create_task(later())
    ended.set()
    assert "has ended" in await task
    assert provider.requests == []
