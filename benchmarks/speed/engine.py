"""Contenders with no chain around them. Each takes a chat as dicts, and returns a function that does one turn."""

import asyncio
import json
import tempfile
from contextlib import ExitStack
from itertools import count, cycle

from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
    trim_messages,
)

from benchmarks.checker import encode
from benchmarks.common import llama_memory, to_llama
from benchmarks.databases import empty_database
from mosaic import ContextManager, Message, Slot, Store, ToolCall, define_lens

LIMIT = 8000
TOOL_STEPS, RESULT_CHARACTERS = 5, 3000
resources = ExitStack()
loop = asyncio.new_event_loop()
_serial = count()


def context_with(chat):
    context = ContextManager()
    context.add_messages(chat)
    return context


def exact_count(messages):
    return 3 + sum(4 + len(encode(message.text)) for message in messages)


def trim(messages, limit=LIMIT):
    return trim_messages(messages, max_tokens=limit, token_counter=exact_count, start_on="human", include_system=True)


def _exchange(context, question, reply, limit=LIMIT, **options):
    context.add_message("user", question)
    context.compile(limit=limit, **options)
    context.add_message("assistant", reply)


def compiling(chat, **options):
    context = context_with(chat)

    def turn(question, reply):
        _exchange(context, question, reply, **options)
        context.next_turn()

    return turn


def compiling_tagged(chat):
    """Every other exchange has the tag that the lens selects."""
    lens, topics = define_lens("billing", messages={"tags": {"topic": "billing"}}), cycle(["billing", "travel"])
    context = context_with([])
    for exchange in zip(chat[::2], chat[1::2], strict=True):
        tags = {"topic": next(topics)}
        context.add_messages([Message(**message, tags=tags) for message in exchange])

    def turn(question, reply):
        context.add_message("user", question, tags=(tags := {"topic": next(topics)}))
        context.compile(lens, limit=LIMIT)
        context.add_message("assistant", reply, tags=tags)
        context.next_turn()

    return turn


def trimming(chat, limit=LIMIT):
    history = convert_to_messages(chat)

    def turn(question, reply):
        history.append(HumanMessage(question))
        trim(history, limit)
        history.append(AIMessage(reply))

    return turn


def _fill(memory, chat):
    """In batches, since `Memory` takes quadratic time over one large one."""
    for start in range(0, len(chat), 100):
        loop.run_until_complete(memory.aput_messages([to_llama(message) for message in chat[start : start + 100]]))


def stock_memory(chat, limit=LIMIT, **settings):
    memory = llama_memory(limit, chat_history_token_ratio=0.7, **settings)
    _fill(memory, chat)
    resources.callback(lambda: loop.run_until_complete(memory.sql_store._async_engine.dispose()))
    return memory


def memory_turns(memory):
    """Through the async methods, which are the faster ones of LlamaIndex's `Memory`."""

    async def turn(question, reply):
        await memory.aput(to_llama({"role": "user", "content": question}))
        await memory.aget()
        await memory.aput(to_llama({"role": "assistant", "content": reply}))

    return lambda question, reply: loop.run_until_complete(turn(question, reply))


def remembering(chat, limit=LIMIT):
    return memory_turns(stock_memory(chat, limit))


def viewing(chat):
    context, topic = context_with(chat), Slot("topic", str)
    lens = define_lens("router", messages={"last": 6, "max_chars": 200}, slots=[topic])

    def turn(question, reply):
        context.add_message("user", question)
        view = context.through(lens)
        return view.messages, view[topic]

    return turn


def transacting(chat):
    context, notes = context_with(chat), Slot("notes", list[str], owner="agent")

    def turn(question, reply):
        with context.begin_turn():
            context.add_message("user", question)
            context.as_("agent").set(notes, [question, reply])
            context.get(notes)

    return turn


def snapshotting(chat):
    context = context_with(chat)
    return lambda *_: ContextManager().restore(json.loads(json.dumps(context.snapshot())))


def serializing(chat):
    history = convert_to_messages(chat)
    return lambda *_: messages_from_dict(json.loads(json.dumps(messages_to_dict(history))))


def _stored(chat, kind):
    url = None if kind == "memory" else resources.enter_context(empty_database(kind))
    store = resources.enter_context(Store(url))
    with store.turn("chat") as context:
        context.add_messages(chat)
    return store, url


def storing(chat, kind):
    store, _ = _stored(chat, kind)

    def turn(question, reply):
        with store.turn("chat") as context:
            _exchange(context, question, reply)

    return turn


def storing_async(chat, kind):
    store, _ = _stored(chat, kind)

    async def turn(question, reply):
        async with store.turn("chat") as context:
            _exchange(context, question, reply)

    return lambda question, reply: loop.run_until_complete(turn(question, reply))


def first_turn(chat, **options):
    _, url = _stored(chat, "sqlite")

    def turn(question, reply):
        with Store(url) as store, store.turn("chat") as context:
            _exchange(context, question, reply, **options)

    return turn


def _in_sqlite():
    url = f"sqlite+aiosqlite:///{resources.enter_context(tempfile.TemporaryDirectory())}/chats.db"
    return {"session_id": "chat", "async_database_uri": url}


def stock_storing(chat):
    return memory_turns(stock_memory(chat, **_in_sqlite()))


def stock_first_turn(chat):
    settings = _in_sqlite()

    def with_new_memory(work):
        memory = llama_memory(LIMIT, chat_history_token_ratio=0.7, **settings)
        work(memory)
        loop.run_until_complete(memory.sql_store._async_engine.dispose())

    with_new_memory(lambda memory: _fill(memory, chat))
    return lambda question, reply: with_new_memory(lambda memory: memory_turns(memory)(question, reply))


def _tool_steps(reply):
    """An id and a result of about 700 tokens for each step."""
    result = (reply * (RESULT_CHARACTERS // len(reply) + 1))[:RESULT_CHARACTERS]
    return [(f"call_{(number := next(_serial))}", f"{number} {result}") for _ in range(TOOL_STEPS)]


def calling_tools(chat):
    context = context_with(chat)

    def turn(question, reply):
        context.add_message("user", question)
        for call_id, result in _tool_steps(reply):
            context.compile(limit=LIMIT)
            context.add_message("assistant", tool_calls=[ToolCall(call_id, "search")])
            context.add_message("tool", result, tool_call_id=call_id)
        context.compile(limit=LIMIT)
        context.add_message("assistant", reply)
        context.next_turn()

    return turn


def trimming_tools(chat):
    history = convert_to_messages(chat)

    def turn(question, reply):
        history.append(HumanMessage(question))
        for call_id, result in _tool_steps(reply):
            trim(history)
            history.append(AIMessage("", tool_calls=[{"id": call_id, "name": "search", "args": {}}]))
            history.append(ToolMessage(result, tool_call_id=call_id))
        trim(history)
        history.append(AIMessage(reply))

    return turn


def _chunks(reply):
    return [{"content": f"{number} {reply}", "score": number * 7919 % 1000} for number in range(1000)]


def with_chunks(chat):
    context = context_with(chat)

    def turn(question, reply):
        context.add_knowledge("rag", _chunks(reply))
        _exchange(context, question, reply)
        context.next_turn()

    return turn


def trimming_with_chunks(chat):
    """The peers have no budget for knowledge, so the best chunks are packed by hand."""
    rest = trimming(chat, int(LIMIT * 0.4))

    def turn(question, reply):
        room = LIMIT * 0.6
        for chunk in sorted(_chunks(reply), key=lambda chunk: -chunk["score"]):
            if (room := room - len(encode(chunk["content"]))) < 0:
                break
        rest(question, reply)

    return turn
