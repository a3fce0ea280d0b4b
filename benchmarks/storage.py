"""What a stored turn costs in time, disk and memory, beside LangGraph's SqliteSaver.

    python -m benchmarks.storage

PostgreSQL is included if MOSAIC_TEST_POSTGRES_URL is set, as `. .ci/postgres` does.
"""

import asyncio
import gc
import random
import string
import time
import tracemalloc
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.databases import KINDS, empty_database
from mosaic import Slot, Store

STEP = Slot("step", str)
chance = random.Random(0)
WORDS = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 7))) for _ in range(5000)]


def text(words: int = 55) -> str:
    """About 300 characters, new each time."""
    return " ".join(chance.choices(WORDS, k=words))


def turn(store: Store, chat: str, words: int = 55, limit: int = 0) -> int:
    question, reply = text(words), text(words)
    with store.turn(chat) as ctx:
        ctx.add_message("user", question)
        if limit:
            ctx.compile(limit=limit)
        ctx.add_message("assistant", reply)
    return len(question) + len(reply)


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def medians(repeats: int, *works: Callable[[], object]) -> list[float]:
    """Taken in alternation, so that noise hits all alike."""
    return [median(times) for times in zip(*(map(milliseconds, works) for _ in range(repeats)), strict=True)]


def bytes_on_disk(url: str) -> int:
    """With the write-ahead log and its index."""
    return sum(file.stat().st_size for file in Path(url.removeprefix("sqlite:///")).parent.iterdir())


def cold_load(url: str) -> float:
    gc.collect()
    with Store(url) as store:
        return milliseconds(lambda: store.load("long"))


async def async_turn_time(store: Store) -> float:
    start = time.perf_counter()
    for _ in range(200):
        async with store.turn("long") as ctx:
            ctx.add_message("user", text())
            ctx.add_message("assistant", text())
    return (time.perf_counter() - start) * 1000 / 200


def growth(kind: str) -> None:
    with nullcontext() if kind == "memory" else empty_database(kind) as url, Store(url) as store:
        for _ in range(10_000):
            turn(store, "long")
        if url:
            print(f"{kind}: cold load of 20,000 messages: {median(cold_load(url) for _ in range(5)):.0f} ms")
        ratios = []
        for chat in map(str, range(10)):
            for _ in range(90):
                turn(store, chat)
            ratios.append(medians(20, partial(turn, store, chat), partial(turn, store, "long")))
        short, long = map(median, zip(*ratios, strict=True))
        print(f"{kind}: a turn at 200 messages {short:.3f} ms, at 20,000 {long:.3f} ms: {long / short:.2f}x")
        print(f"{kind}: an async turn at 20,000 messages {asyncio.run(async_turn_time(store)):.3f} ms")


def regenerate(store: Store, chat: str) -> None:
    with store.turn(chat, again=True) as ctx:
        ctx.add_message("user", text())
        ctx.set(STEP, text(3))
        ctx.compile(limit=8000)
        ctx.add_message("assistant", text())


def edit_question(store: Store, chat: str) -> None:
    """Replace the question before last, get its new reply, and go on to the same length."""
    with store.turn(chat, again=store.load(chat).recent(4)[0].id) as ctx:
        ctx.add_message("user", text())
        ctx.compile(limit=8000)
        ctx.add_message("assistant", text())
    turn(store, chat)


def redact(store: Store, chat: str) -> None:
    with store.turn(chat, advance=False) as ctx:
        ctx.edit_message(ctx.recent(4)[0].id or "", text())
        ctx.compile(limit=8000)


def changes(kind: str) -> None:
    """What changing a chat's end costs in two stores, of which one has ten times the messages and versions."""
    with ExitStack() as stack:
        stores = []
        for turns in (200, 2000):
            url = None if kind == "memory" else stack.enter_context(empty_database(kind))
            stores.append(stack.enter_context(Store(url)))
            for number in range(turns):
                turn(stores[-1], "chat", limit=8000)
                if number % 10 == 0:
                    regenerate(stores[-1], "chat")
        for change in (regenerate, edit_question, redact):
            short, long = medians(15, *(partial(change, store, "chat") for store in stores))
            print(
                f"{kind}: {change.__name__} at 400 messages {short:.2f} ms, at 4,000 {long:.2f} ms: {long / short:.2f}x"
            )


def disk(words: int) -> None:
    with empty_database("sqlite") as url, Store(url) as store:
        characters = sum(turn(store, "chat", words) for _ in range(600))
        size = bytes_on_disk(url)
    print(f"sqlite: 600 turns, {characters:,} bytes of text, {size:,} on disk while open: {size / characters:.2f}x")


def against_langgraph() -> None:
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langgraph.checkpoint.sqlite import SqliteSaver

    with (
        empty_database("sqlite") as ours,
        empty_database("sqlite") as theirs,
        Store(ours) as store,
        SqliteSaver.from_conn_string(theirs.removeprefix("sqlite:///")) as saver,
    ):
        agent = create_agent(GenericFakeChatModel(messages=iter(text, None)), checkpointer=saver)
        config = {"configurable": {"thread_id": "chat"}}
        works = (
            lambda: agent.invoke({"messages": [("user", text())]}, config),
            lambda: turn(store, "plain"),
            lambda: turn(store, "compiled", limit=8000),
        )
        medians(290, *works)
        peer, plain, compiled = medians(20, *works)
        print(f"turn 300: an agent on SqliteSaver {peer:.1f} ms, with {bytes_on_disk(theirs) / 1e6:.0f} MB on disk")
        print(f"turn 300: Mosaic on SQLite {plain:.2f} ms: {peer / plain:.1f}x faster")
        print(f"turn 300: the same with compile(limit=8000) {compiled:.2f} ms: {peer / compiled:.1f}x faster")


def memory() -> None:
    with empty_database("sqlite") as url, Store(url) as store:
        turn(store, "first", limit=8000)
        tracemalloc.start()
        for number in range(1, 10_001):
            turn(store, str(number), limit=8000)
            if number in (1000, 2000, 5000, 10_000):
                gc.collect()
                print(f"sqlite: {tracemalloc.get_traced_memory()[0] / 1e6:.1f} MB held after {number:,} chats")
        tracemalloc.stop()


def main() -> None:
    for kind in ("memory", *KINDS):
        growth(kind)
        changes(kind)
    disk(words=55)
    disk(words=15)
    against_langgraph()
    memory()


if __name__ == "__main__":
    main()
