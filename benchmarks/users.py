"""Recall across a user's chats: how much evidence a new chat gets, and what its turn costs with many chats."""

import json
import lzma
import time
from collections import defaultdict
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from itertools import cycle, islice
from statistics import mean, median

from benchmarks import checker
from benchmarks.common import data_parser, print_table
from benchmarks.databases import KINDS, empty_database
from mosaic import Message, Store

LIMIT = 4000
CHAT_COUNTS = (1000, 10_000)
CHAT_MESSAGES = 10
MESSAGE_CHARACTERS = 400
ROUNDS = 60


def evidence(rows):
    shares = []
    for row in rows:
        store = Store()
        for number, chat in enumerate(row["chats"]):
            day = datetime.fromisoformat(chat["date"])
            with store.turn(str(number), user="ana") as context:
                context.add_messages([Message(m["role"], m["content"], timestamp=day) for m in chat["messages"]])
        asked = Message("user", row["question"], timestamp=datetime.fromisoformat(row["asked_at"]))
        request = store.load("new", user="ana").compile(limit=LIMIT, recall="user", question=asked).to_openai()
        sent = "\n".join(map(checker.text_of, request)) * (checker.request_tokens(request) <= LIMIT)
        shares.append(
            mean(m["content"] in sent for chat in row["chats"] for m in chat["messages"] if m.get("evidence"))
        )
    return shares


def turn(store, chat, question):
    with store.turn(chat, user="ana") as context:
        context.add_message("user", question)
        context.compile(limit=LIMIT, recall="user")
        context.add_message("assistant", "Let me see.")


def fill(store, rows, chats):
    messages = [m for row in rows for chat in row["chats"] for m in chat["messages"]]
    said = cycle([Message(m["role"], m["content"][:MESSAGE_CHARACTERS]) for m in messages])
    for number in range(chats):
        with store.turn(f"old {number}", user="ana") as context:
            context.add_messages(islice(said, CHAT_MESSAGES))


def costs(kind, rows):
    """The median milliseconds of each step, for each count of chats. The stores take turns, to share any noise."""
    times = defaultdict(list)

    def timed(step, chats, work, *arguments):
        began = time.perf_counter()
        work(*arguments)
        times[step, chats].append(1000 * (time.perf_counter() - began))

    with ExitStack() as stack:
        urls = {chats: None if kind == "memory" else stack.enter_context(empty_database(kind)) for chats in CHAT_COUNTS}
        stores = {chats: stack.enter_context(Store(url)) for chats, url in urls.items()}
        for chats, store in stores.items():
            fill(store, rows, chats)
            timed("The first turn, which builds the index", chats, turn, store, "first", rows[0]["question"])
        for number, row in enumerate(rows[:ROUNDS]):
            for chats, store in stores.items():
                timed("A turn", chats, turn, store, f"warm {number}", row["question"])
        for number, row in enumerate(rows[ROUNDS::5]):
            for chats, store in stores.items():
                timed("Deleting a chat", chats, store.delete, f"old {number * 70}")
                timed("A turn straight after that", chats, turn, store, f"after {number}", row["question"])
                timed("`search`", chats, partial(store.search, user="ana"), row["question"])
        for number, row in enumerate(rows[:5]):
            for chats, url in urls.items():
                if url:
                    with Store(url) as worker:
                        timed("A new worker's first turn", chats, turn, worker, f"cold {number}", row["question"])
    for step in dict.fromkeys(step for step, _ in times):
        few, many = (median(times[step, chats]) for chats in CHAT_COUNTS)
        yield [kind, step, f"{few:,.1f}", f"{many:,.1f}", f"{many / few:.1f}"]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--only", choices=["evidence", "memory", *KINDS], help="one table, or one store's costs")
    arguments = parser.parse_args()
    with lzma.open(arguments.data / "user-histories.jsonl.xz", "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    if arguments.only in (None, "evidence"):
        shares = evidence(rows)
        print_table(
            ["Evidence", "All questions", "The reported half"],
            [[LIMIT, f"{mean(shares):.3f}", f"{mean(shares[1::2]):.3f}"]],
        )
    if kinds := [kind for kind in ("memory", *KINDS) if arguments.only in (None, kind)]:
        sizes = [f"{chats:,} chats" for chats in CHAT_COUNTS]
        print_table(["Store", "Milliseconds", *sizes, "Ratio"], [row for kind in kinds for row in costs(kind, rows)])


if __name__ == "__main__":
    main()
