"""Replay real agent runs, and measure how often a request holds the values of the call that follows it."""

import json
import lzma
import time
from itertools import count, takewhile
from statistics import mean, median
from tempfile import TemporaryDirectory

from deepagents.backends import FilesystemBackend
from deepagents.middleware.summarization import create_summarization_middleware
from langchain.agents.middleware import ClearToolUsesEdit, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import convert_to_messages, convert_to_openai_messages

from benchmarks import checker, replay
from benchmarks.cache import repeated_tokens
from benchmarks.common import data_parser, print_table, read_lines
from mosaic import ContextManager, HistoryTools
from mosaic.lab.needs import values_in


def text_of(messages):
    calls = (call["function"]["arguments"] for message in messages for call in message.get("tool_calls") or ())
    return "\n".join([*map(checker.text_of, messages), *calls])


def context_editing(messages, limit):
    """What `ContextEditingMiddleware` does to a request."""

    def tokens(batch):
        return checker.request_tokens(convert_to_openai_messages(batch))

    for size in replay.model_calls(messages):
        request = convert_to_messages(messages[:size])
        ClearToolUsesEdit(trigger=limit).apply(request, count_tokens=tokens)
        yield convert_to_openai_messages(request)


def deep_agent(messages, limit):
    """deepagents' own middleware. In the place of a model's summary stands the user's latest message."""
    model = FakeListChatModel(responses=[""], profile={"max_input_tokens": limit})
    with TemporaryDirectory() as folder:
        middleware = create_summarization_middleware(model, FilesystemBackend(folder, virtual_mode=True))
        (system, *converted), state, sent = convert_to_messages(messages), {}, []

        def send(request):
            sent.append([system, *request.messages])
            return ModelResponse([])

        for size in replay.model_calls(messages):
            state["messages"] = converted[: size - 1]
            model.responses = [next(m["content"] for m in reversed(messages[:size]) if m["role"] == "user")]
            request = ModelRequest(model=model, messages=state["messages"], system_message=system, state=state)
            try:
                response = middleware.wrap_model_call(request, send)
            except ContextOverflowError:
                yield None
                continue
            state |= response.command.update if isinstance(response, ExtendedModelResponse) else {}
            yield convert_to_openai_messages(sent[-1])


def argument_values(messages):
    """The strings among the arguments of the messages' calls."""
    for message in messages:
        for call in message.get("tool_calls") or ():
            yield from (value for value in json.loads(call["function"]["arguments"]).values() if isinstance(value, str))


def has_partial_argument(request, written):
    """Whether a call shows only part of a value that the model wrote, which it may take for the whole and imitate."""
    for value in set(argument_values(request)) - written:
        pieces = [piece for piece in (value[:20], value[-20:], *value.splitlines()) if len(piece) >= 20]
        if any(piece in whole for piece in pieces for whole in written):
            return True
    return False


def missing_for(call, earlier, shown):
    """The values that the call took from earlier in the run and the request lacks; or None, if it took none."""
    needed = [value for value in values_in(call["function"]["arguments"]) if value in earlier]
    return [value for value in needed if value not in shown] if needed else None


def judge(contender, runs, limit):
    """Of the calls made over the limit: the shares that are supported, faulty, cacheable, and show part of an argument.

    A run whose task alone is over the limit is left out, since nothing can send it.
    """
    supported, faulty, partial = [], [], []
    cached = sent = 0
    for messages in runs:
        if checker.request_tokens(messages[:2]) >= limit:
            continue
        written = set(argument_values(messages))
        before = []
        for size, request in zip(replay.model_calls(messages), contender(messages, limit), strict=True):
            request = request or []
            if checker.request_tokens(messages[:size]) > limit:
                question = next(m["content"] for m in reversed(messages[:size]) if m["role"] == "user")
                is_faulty = not request or bool(checker.faults(request, limit, messages[0]["content"], question))
                faulty.append(is_faulty)
                partial.append(has_partial_argument(request, written))
                earlier, shown = text_of(messages[1:size]), text_of(request)
                for call in messages[size].get("tool_calls") or ():
                    if (missing := missing_for(call, earlier, shown)) is not None:
                        supported.append(not missing and not is_faulty)
                cached += repeated_tokens(before, request)
                sent += checker.request_tokens(request)
            before = request
    return mean(supported), mean(faulty), cached / sent, mean(partial)


def results_not_returned(runs, limit):
    """How many results `read_history` does not give back exactly, from a restored chat."""
    missing = 0
    for messages in runs:
        (original := ContextManager()).add_messages(messages)
        (restored := ContextManager()).restore(json.loads(json.dumps(original.snapshot())))
        tools = HistoryTools(restored, limit=limit)
        for ref, message in ((ref, message) for ref, message in enumerate(messages) if message["role"] == "tool"):
            pages = takewhile(lambda page: not page.startswith("Error"), (tools.read(ref, n) for n in count(1)))
            missing += "".join(page.partition("\n")[2] for page in pages) != message["content"]
    return missing


def step_costs(marks=(100, 1000, 5000), limit=8000):
    """The median and the mean milliseconds of the 40 steps up to each mark."""
    context, times = ContextManager(), []
    context.add_message("user", "Find out why the nightly export fails, and mend it.")
    for step in range(marks[-1]):
        call = {
            "id": f"c{step}",
            "function": {"name": "read", "arguments": json.dumps({"path": f"src/part_{step}.py"})},
        }
        lines = "\n".join(f"def export_{step}_{n}(rows): return rows[{n}:]" for n in range(2 + step % 7 * 8))
        began = time.perf_counter()
        context.add_messages(
            [{"role": "assistant", "content": "Next file.", "tool_calls": [{**call, "type": "function"}]}]
        )
        context.add_message("tool", lines, tool_call_id=call["id"])
        context.compile(limit=limit)
        times.append(1000 * (time.perf_counter() - began))
    return [f"{median(times[mark - 40 : mark]):.2f} / {sum(times[mark - 40 : mark]) / 40:.2f}" for mark in marks]


def load(data):
    with lzma.open(data / "coding-runs.jsonl.xz", "rt", encoding="utf-8") as lines:
        coding = [json.loads(line)["messages"] for line in lines]
    return [run["messages"] for run in read_lines(data / "agent-runs.jsonl")], coding


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--only-mosaic", action="store_true")
    arguments = parser.parse_args()
    contenders = {"Mosaic": replay.mosaic}
    if not arguments.only_mosaic:
        contenders["`trim_messages`"] = replay.langchain(start_on="human")
        contenders["`ContextEditingMiddleware`"] = context_editing
        contenders["deepagents"] = deep_agent
    support, coding = load(arguments.data)
    cases = [("agent-runs", support, limit) for limit in (2000, 3000, 4000)]
    cases += [("coding-runs", coding, limit) for limit in (8000, 16_000, 32_000)]
    rows = [
        [title, limit, name, *(f"{share:.3f}" for share in judge(contender, runs, limit))]
        for title, runs, limit in cases
        for name, contender in contenders.items()
    ]
    shares = ["Supported", "Faulty", "Cacheable", "Part of an argument"]
    print_table(["Runs", "Limit", "", *shares], rows)
    print(f"Results that cannot be read back whole: {results_not_returned([*support, *coding], 2000)}\n")
    print_table(["Median / mean, ms", "Step 100", "Step 1,000", "Step 5,000"], [["A step", *step_costs()]])


if __name__ == "__main__":
    main()
