"""How much of each request repeats the one before, over a long chat whose state and knowledge keep changing."""

import asyncio
import random
from itertools import pairwise, takewhile
from statistics import mean

from benchmarks import checker
from benchmarks.common import data_parser, from_llama, llama_memory, print_table, read_lines, to_llama, trimmed
from mosaic import ContextManager, Slot
from mosaic.lab.timeline import replay

SYSTEM = "You are a helpful assistant. Answer from the chat and the retrieved notes."
MOST_TURNS = 700
KNOWLEDGE_TOKENS = 500


def make_turns(chats, messages_joined):
    """Question, reply, slot value and chunks for each turn, from real talk.

    No message is said twice, since recall would quote its first copy and all that stands around that.
    """
    texts = [message["content"] for chat in chats for message in chat["messages"]]
    turns = min(len(texts) // (2 * messages_joined), MOST_TURNS)
    rng = random.Random(1)

    def talk(number):
        return " ".join(texts[number * messages_joined : (number + 1) * messages_joined])

    def chunk():
        words = " ".join(rng.sample(texts, 12)).split()
        while checker.text_tokens(" ".join(words)) > KNOWLEDGE_TOKENS // 4:
            del words[-max(1, (checker.text_tokens(" ".join(words)) - KNOWLEDGE_TOKENS // 4) // 2) :]
        return " ".join(words)

    return [(talk(2 * n), talk(2 * n + 1), f"step {n}", [chunk() for _ in range(4)]) for n in range(turns)]


def mosaic(turns, limit, **options):
    context = ContextManager()
    step = context.define_slot("step", str)
    for question, reply, value, chunks in turns:
        context.add_message("user", question)
        context.set(step, value)
        context.add_knowledge("notes", chunks)
        yield context.compile(limit=limit, system=SYSTEM, **options).to_openai()
        context.add_message("assistant", reply)
        context.next_turn()


def by_hand(question, value, chunks):
    """The peers get the best layout there is: whatever changes goes last."""
    return {"role": "user", "content": "\n".join([f"step: {value}", *chunks, question])}


def langchain(turns, limit):
    history = [{"role": "system", "content": SYSTEM}]
    for question, reply, value, chunks in turns:
        request = trimmed([*history, by_hand(question, value, chunks)], limit, start_on="human")
        yield request
        history = [*request[:-1], {"role": "user", "content": question}, {"role": "assistant", "content": reply}]


def llama_index(turns, limit):
    async def chat():
        memory, requests = llama_memory(limit - 2 * KNOWLEDGE_TOKENS, chat_history_token_ratio=0.85), []
        for question, reply, value, chunks in turns:
            history = map(from_llama, await memory.aget())
            requests.append([{"role": "system", "content": SYSTEM}, *history, by_hand(question, value, chunks)])
            await memory.aput(to_llama({"role": "user", "content": question}))
            await memory.aput(to_llama({"role": "assistant", "content": reply}))
        await memory.sql_store._async_engine.dispose()
        return requests

    return asyncio.run(chat())


def repeated_tokens(before, after):
    """Whole messages only, as a cache with breakpoints works."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
    return sum(checker.message_tokens(message) for message, _ in same)


def measure(requests, limit, first_question):
    """From the first turn at which the chat no longer fits whole."""
    requests = list(requests)
    start = next(n for n, request in enumerate(requests) if not request[1]["content"].endswith(first_question))
    sizes = [checker.request_tokens(request) for request in requests[start:]]
    repeated = sum(repeated_tokens(*pair) for pair in pairwise(requests[start - 1 :]))
    moves = sum(before[1] != after[1] for before, after in pairwise(requests[start - 1 :]))
    return [f"{repeated / sum(sizes):.1%}", f"{mean(sizes) / limit:.1%}", moves, sum(size > limit for size in sizes)]


def replay_error(turns, limit):
    """How far `replay`'s totals are from the checker's, which sees only the requests of the live chat."""

    def on_question(context):
        _, _, value, chunks = turns[context.turn_count]
        context.set(Slot("step", str), value)
        context.add_knowledge("notes", chunks)

    chat = ContextManager()
    for question, reply, _, _ in turns:
        chat.add_messages([{"role": "user", "content": question}, {"role": "assistant", "content": reply}])
        chat.next_turn()
    played = replay(chat, limit=limit, system=SYSTEM, on_question=on_question)
    requests = list(mosaic(turns, limit))
    checked = {
        "tokens": sum(map(checker.request_tokens, requests)),
        "cached": sum(repeated_tokens(*pair) for pair in pairwise(requests)),
    }
    return [f"{played.total(column) / total - 1:+.2%}" for column, total in checked.items()]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--limit", type=int, default=16_000)
    parser.add_argument("--only-mosaic", action="store_true")
    arguments = parser.parse_args()
    chats, limit = read_lines(arguments.data / "long-chats.jsonl"), arguments.limit
    contenders = {
        "Mosaic": mosaic,
        "Mosaic, `recall=False`": lambda turns, limit: mosaic(turns, limit, recall=False),
        "`trim_messages`": langchain,
        "LlamaIndex `Memory`": llama_index,
    }
    rows, errors = [], []
    for messages_joined in (1, 2, 4):
        turns = make_turns(chats, messages_joined)
        size = round(mean(checker.text_tokens(text) for turn in turns for text in turn[:2]))
        for name, contender in list(contenders.items())[: 2 if arguments.only_mosaic else None]:
            rows.append([size, name, *measure(contender(turns, limit), limit, turns[0][0])])
        errors.append([size, *replay_error(turns, limit)])
    print_table(["Tokens a message", "", "Repeated prefix", "Full", "Window moves", "Over the limit"], rows)
    print_table(["Tokens a message", "`replay` against the checker: tokens", "Cached"], errors)


if __name__ == "__main__":
    main()
