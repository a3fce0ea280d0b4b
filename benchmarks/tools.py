"""Whether a request offers the tool that it needs, out of 455, and what choosing does to the provider's cache."""

import json
import lzma
import random
from itertools import takewhile
from statistics import mean

from benchmarks.checker import message_tokens, text_tokens
from benchmarks.common import data_parser, print_table
from mosaic import ContextManager, Message, ToolCall

LIMIT = 16_000
LEAST_CACHED = 1024
FOLLOW_UPS = ["Thanks!", "Yes, please go ahead.", "Could you put that more simply?", "Why is that?", "Try once more."]


def names_of(prompt):
    return [tool["function"]["name"] for tool in prompt.tools]


def call_of(number, name, arguments, result):
    call = ToolCall(f"call_{number}", name, json.dumps(arguments))
    return [Message("assistant", tool_calls=[call]), Message("tool", result, tool_call_id=call.id)]


def is_loaded_by(query, asked, prompt, options):
    """Whether the request after a call of `find_tools` with this query offers the tool."""
    context = ContextManager()
    context.add_message("user", asked["question"])
    context.add_messages(call_of(0, "find_tools", {"query": query}, prompt.find_tools({"query": query})))
    return asked["tool"] in names_of(context.compile(**options))


def single_requests(tools, questions, limit, **options):
    """The share of needed tools that are offered, the requests' sizes, and how many of the rest a search loads."""
    options |= {"limit": limit, "tools": tools, "select_tools": True}
    descriptions = {tool["function"]["name"]: tool["function"]["description"] for tool in tools}
    prompts = [ContextManager().compile(question=asked["question"], **options) for asked in questions]
    pairs = zip(questions, prompts, strict=True)
    missed = [(asked, prompt) for asked, prompt in pairs if asked["tool"] not in names_of(prompt)]
    listed = sum(asked["tool"] in prompt.tools[-1]["function"]["description"] for asked, prompt in missed)
    by_name = sum(is_loaded_by(asked["tool"], asked, prompt, options) for asked, prompt in missed)
    by_words = sum(is_loaded_by(descriptions[asked["tool"]], asked, prompt, options) for asked, prompt in missed)
    return [
        f"{1 - len(missed) / len(questions):.3f}",
        round(mean(len(prompt.tools) for prompt in prompts)),
        max(prompt.report.sections["tools"] for prompt in prompts[::10]),
        max(prompt.tokens for prompt in prompts),
        f"{listed}, {by_name}, {by_words} of {len(missed)}",
    ]


def subjects(questions, rng):
    """Twelve subjects, each with up to four requests that need the same tool."""
    by_tool = {}
    for asked in questions:
        by_tool.setdefault(asked["tool"], []).append(asked)
    return [by_tool[name][:4] for name in rng.sample(sorted(by_tool), 12)]


def parts_of(prompt):
    """The request from its start, as pairs of a part and its tokens. Any change of tools is a change of the first."""
    messages = [(message, message_tokens(message)) for message in prompt.to_openai()]
    return [(prompt.tools, prompt.tokens - sum(tokens for _, tokens in messages)), *messages]


def chat(tools, questions, seed, *, starts_afresh):
    """One chat that changes its subject. Gives whether each needed tool was offered, and each request's parts.

    Each request for a tool takes a call and a reply, and a short follow-up comes after it. A tool that is not offered
    is first loaded by its name. With `starts_afresh`, the tools are chosen for each user's message alone.
    """
    rng = random.Random(seed)
    context = ContextManager()
    options = {"limit": LIMIT, "tools": tools, "select_tools": True}
    offered = []
    requests = []

    def send(question):
        prompt = context.compile(**options)
        parts = parts_of(prompt)
        if starts_afresh:
            prompt = ContextManager().compile(question=question, **options)
            parts[0] = parts_of(prompt)[0]
        requests.append(parts)
        return prompt

    for asked in (asked for subject in subjects(questions, rng) for asked in subject):
        question = asked["question"]
        context.add_message("user", question)
        prompt = send(question)
        offered.append(asked["tool"] in names_of(prompt))
        if not offered[-1]:
            query = {"query": asked["tool"]}
            context.add_messages(call_of(len(requests), "find_tools", query, prompt.find_tools(query)))
            send(question)
        context.add_messages(call_of(len(requests), asked["tool"], {}, "The request has been carried out. " * 20))
        send(question)
        follow_up = rng.choice(FOLLOW_UPS)
        context.add_messages([Message("assistant", "That is done. " * 15), Message("user", follow_up)])
        send(follow_up)
        context.add_message("assistant", "Of course. " * 15)
    return offered, requests


def chats(tools, questions, **keywords):
    offered = []
    cached = total = changes = pairs = 0
    for seed in range(10):
        was_offered, requests = chat(tools, questions, seed, **keywords)
        offered += was_offered
        for before, request in zip([[], *requests], requests, strict=False):
            same = takewhile(lambda pair: pair[0][0] == pair[1][0], zip(before, request, strict=False))
            repeated = sum(tokens for (_, tokens), _ in same)
            if repeated >= LEAST_CACHED:
                cached += repeated
            total += sum(tokens for _, tokens in request)
            changes += bool(before) and not repeated
            pairs += 1
    return [f"{mean(offered):.3f}", f"{changes / pairs:.2f}", f"{cached / total:.2f}"]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the half of the requests that chose the constants")
    arguments = parser.parse_args()
    data = json.loads(lzma.decompress((arguments.data / "tool-choice.jsonl.xz").read_bytes()))
    tools = data["tools"]
    questions = data["questions"][0 if arguments.tuning else 1 :: 2]
    print(f"{len(questions)} requests; the {len(tools)} schemas have {text_tokens(json.dumps(tools))} tokens as JSON\n")

    rows = [[limit, *single_requests(tools, questions, limit)] for limit in (4000, 8000, LIMIT, 32_000)]
    rows.append([f"{LIMIT}, `embed=False`", *single_requests(tools, questions, LIMIT, embed=False)])
    missed = "Of the rest: listed, loaded by name, loaded by description"
    print_table(["Limit", "Tool offered", "Tools sent", "Their tokens", "Largest request", missed], rows)

    rows = [
        ["Mosaic", *chats(tools, questions, starts_afresh=False)],
        ["Choosing for each message alone", *chats(tools, questions, starts_afresh=True)],
    ]
    print_table(
        ["Ten chats of twelve subjects", "Tool offered", "Requests that change the tools", "Cached share"], rows
    )


if __name__ == "__main__":
    main()
