"""What a user's memories add to the processor time of a turn, in two chats of which one is ten times as long."""

import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from statistics import median

from benchmarks.common import print_table
from benchmarks.databases import empty_database
from mosaic import Message, Store

KINDS = ("memory", "sqlite")
MESSAGES = (1000, 10_000)
NOTES = (0, 20, 200, 2000)
LIMIT = 8000
ROUNDS = 60


def fill(store, messages, notes):
    """A chat whose user has so many notes and, if they have any, has forgotten one."""
    chat = user = f"{messages} {notes}"
    with store.turn(chat, user=user) as context:
        for number in range(messages // 2):
            question = Message("user", f"What should I check on pump {number} before the winter?")
            context.add_messages([question, Message("assistant", "Check the seal, the filter and the hose. " * 8)])
        first = context.all_messages()[0]
    memories = store.memories(user)
    for number in range(notes):
        memories.add(f"Services the boiler of building {number} every spring.")
    if notes:
        memories.forget(memories.add("Owns a greenhouse.", source=(chat, first.id)).id)


def turn(store, chat, number):
    with store.turn(chat) as context:
        context.add_message("user", f"What did we say about pump {number}?")
        context.compile(limit=LIMIT)
        context.add_message("assistant", "Let me see.")


def costs(store):
    """The median milliseconds of a turn, by messages and notes. The chats take turns, to share any noise."""
    cases = list(product(MESSAGES, NOTES))
    for messages, notes in cases:
        fill(store, messages, notes)
    times = defaultdict(list)
    for number, (messages, notes) in product(range(ROUNDS), cases):
        start = time.process_time()
        turn(store, f"{messages} {notes}", number)
        times[messages, notes].append(time.process_time() - start)
    return {case: 1000 * median(seconds) for case, seconds in times.items()}


def main():
    rows = []
    for kind in KINDS:
        with ExitStack() as stack:
            url = None if kind == "memory" else stack.enter_context(empty_database(kind))
            found = costs(stack.enter_context(Store(url)))
        for messages in MESSAGES:
            rows.append([kind, f"{messages:,}", *(f"{found[messages, notes]:.1f}" for notes in NOTES)])
    print_table(["Store", "Messages", *(f"{notes:,} notes" for notes in NOTES)], rows)


if __name__ == "__main__":
    main()
