"""Several workers interleave every kind of work with every kind of erasure, and what is erased never comes back.

Each thing that a user says has a token of its own, by which it is looked for.
"""

import random
import re
import time
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from langchain_mosaic import MosaicMiddleware
from mosaic import ConflictError, Slot, current_context
from mosaic.store.sql import tables
from tests.compiler.chats import prose, reply, text, user
from tests.langchain_adapter.fakes import Model, calls

OWNERS = {"a": "ana", "b": "ana", "c": "ana", "d": "bob", "e": "bob"}
NOTE = Slot("note", str)
LIKES = Slot("likes", list[str], scope="user")
STEPS = 110


def tokens_in(*things):
    return set(re.findall(r"tok\d+x", str(things)))


def approve() -> str:
    """Ask a person."""
    return interrupt("May I?")


def note(value: str) -> str:
    """Take a note."""
    current_context().set(NOTE, value)
    return "Noted"


class World:
    def __init__(self, seed, workers):
        self.chance = random.Random(seed)
        self.workers = workers
        self.saver = InMemorySaver()
        self.model = Model()
        self.options = {"limit": 700, "recall": "user", "embed": self.embed}
        self.agents = {id(worker): self.agent_of(worker) for worker in workers}
        self.open_turns = []
        self.paused = set()
        self.unstored = defaultdict(set)  # by chat, the tokens that open turns and threads may hold
        self.erased = set()
        self.sent = []
        self.count = 0
        self.seen = Counter()

    def agent_of(self, worker):
        middleware = MosaicMiddleware(store=worker, history_tools=False, **self.options)
        return create_agent(self.model, [approve, note], middleware=[middleware], checkpointer=self.saver)

    def embed(self, passages):
        self.sent.append(passages)
        return [[1.0, len(passage) % 7] for passage in passages]

    def token(self, chat):
        self.count += 1
        self.unstored[chat].add(f"tok{self.count}x")
        return f"tok{self.count}x"

    def question(self, chat):
        return f"What did I say about my kayak {self.token(chat)}?"

    def send(self, ctx):
        ctx.prepare(**self.options)
        self.sent.append(text(ctx.compile(**self.options)))

    # Work

    def open_turn(self, store, chat):
        messages = store.load(chat).all_messages()
        again = self.chance.choice(messages).id if messages and self.chance.random() < 0.2 else False
        turn = store.turn(chat, user=OWNERS[chat], again=again)
        ctx = turn.open()
        for number in range(self.chance.choice([0, 0, 26])):
            ctx.add_messages([user(f"My kayak is {self.token(chat)}."), reply(prose(number, 12))])
        ctx.add_message("user", self.question(chat))
        if self.chance.random() < 0.3:
            liked = self.token(OWNERS[chat])
            ctx.update(LIKES, lambda likes: [*(likes or []), liked])
        self.open_turns.append((turn, ctx))

    def end_turn(self, store, chat):
        if self.open_turns:
            turn, ctx = self.open_turns.pop(self.chance.randrange(len(self.open_turns)))
            with suppress(ConflictError):
                self.send(ctx)
            ctx.add_message("assistant", "Ok.")
            turn.commit()

    def whole_turn(self, store, chat):
        self.open_turn(store, chat)
        turn, ctx = self.open_turns.pop()
        self.send(ctx)
        ctx.add_message("assistant", "Ok.")
        turn.commit()

    def run_agent(self, store, chat):
        noting = calls("note", value=self.token(chat))
        self.model.script = self.chance.choice([[], [calls("approve")], [noting, calls("approve")], [noting]])
        self.invoke(store, chat, {"messages": [self.question(chat)]})

    def resume_agent(self, store, chat):
        if self.paused:
            chat = self.chance.choice(sorted(self.paused))
            self.invoke(store, chat, Command(resume=f"Yes, {self.token(chat)}"))

    def invoke(self, store, chat, given):
        self.paused.discard(chat)
        config = {"configurable": {"thread_id": chat, "user_id": OWNERS[chat]}}
        if "__interrupt__" in self.agents[id(store)].invoke(given, config):
            self.paused.add(chat)

    def fork(self, store, chat):
        unused = [other for other in OWNERS if OWNERS[other] == OWNERS[chat] and other not in store.chats()]
        if unused and chat in store.chats():
            store.fork(chat, unused[0])

    def set_title(self, store, chat):
        if chat in store.chats():
            store.set_title(chat, self.token(chat))

    # Erasures. What a fork also has, or a slot, is not erased with a chat or a message.

    def erase_message(self, store, chat):
        said = [m for m in store.load(chat).all_messages() if tokens_in(m.content)]
        if said:
            message = self.chance.choice(said)
            with store.turn(chat, advance=False) as ctx:
                if self.chance.random() < 0.5:
                    ctx.remove_message(message.id)
                else:
                    ctx.edit_message(message.id, "Redacted.")
            self.erased |= tokens_in(message.content) - self.held_outside(store, [chat])

    def delete(self, store, chat):
        self.erase_chats(store, [chat], lambda saver: store.delete(chat, checkpointer=saver))

    def expire(self, store, chat):
        if listed := store.list_chats().chats:
            oldest = listed[-1]
            now = oldest.updated_at.timestamp() + 1e-5
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(time, "time", lambda: now)
                self.erase_chats(store, [oldest.id], lambda saver: store.expire(0, checkpointer=saver))

    def delete_user(self, store, chat):
        owner = OWNERS[chat]
        self.erased |= self.unstored[owner]
        chats = [other for other in OWNERS if OWNERS[other] == owner]
        self.erase_chats(store, chats, lambda saver: store.delete_user(owner, checkpointer=saver))

    def erase_chats(self, store, chats, erase):
        held = tokens_in([exported for exported in self.exported_chats(store) if exported["id"] in chats])
        gone = held.union(*(self.unstored.pop(chat, ()) for chat in chats)) - self.held_outside(store, chats)
        self.erased |= gone.difference(*(self.unstored[owner] for owner in OWNERS.values()))
        saver = self.chance.choice([None, None, self.saver])
        erase(saver)
        if saver:
            self.paused.difference_update(chats)

    def exported_chats(self, store):
        return [chat for owner in ("ana", "bob") for chat in store.export_user(owner)["chats"]]

    def held_outside(self, store, chats):
        return tokens_in([exported for exported in self.exported_chats(store) if exported["id"] not in chats])

    # Checks

    def step(self):
        weights = {
            self.whole_turn: 5,
            self.open_turn: 3,
            self.end_turn: 3,
            self.run_agent: 5,
            self.resume_agent: 3,
            self.fork: 1,
            self.set_title: 1,
            self.erase_message: 3,
            self.delete: 1.5,
            self.expire: 0.5,
            self.delete_user: 0.7,
        }
        (action,) = self.chance.choices(list(weights), list(weights.values()))
        self.take(action, self.chance.choice(list(OWNERS)))

    def take(self, action, chat):
        try:
            action(self.chance.choice(self.workers), chat)
        except ConflictError as conflict:
            assert action in (self.end_turn, self.resume_agent)
            self.seen["stopped by an erasure"] += bool(conflict.erased)
        sent = tokens_in(self.sent, [[message.content for message in request] for request in self.model.requests])
        assert sent & self.erased == set(), action.__name__
        self.seen["sent"] += len(sent)
        self.sent.clear()
        self.model.requests.clear()

    def check_what_is_stored(self, store):
        found = [[store.export_user(owner), store.search("kayak", user=owner, limit=999)] for owner in ("ana", "bob")]
        if not store.key.startswith("memory"):
            found.append(store._backend._database.read(every_row))
        if store.key.startswith("sqlite"):
            found += [path.read_bytes() for path in Path(store.key[10:]).parent.glob("*[bl]")]
        assert tokens_in(found) & self.erased == set()


def every_row(sql):
    """All rows, and the text of every compressed pack in them."""
    rows = [tuple(row) for table in tables.metadata.sorted_tables for row in sql.execute(table.select())]
    unpacked = []
    for value in (value for row in rows for value in row if isinstance(value, bytes)):
        for start in re.finditer(b"\x78\x01", value):
            with suppress(zlib.error):
                unpacked.append(zlib.decompressobj().decompress(value[start.start() :]))
    return rows, unpacked


@pytest.mark.parametrize("seed", range(2))
def test_erased_text_is_in_no_request_export_row_or_file(connect, seed):
    world = World(seed, [connect(), connect()])
    for step in range(1, STEPS + 1):
        world.step()
        if step % 10 == 0:
            world.check_what_is_stored(world.chance.choice(world.workers))
    for chat in OWNERS:
        world.take(world.whole_turn, chat)
        world.take(world.run_agent, chat)
    world.check_what_is_stored(connect())
    assert min(len(world.erased), world.seen["sent"], world.seen["stopped by an erasure"]) > 0
