"""Time a turn through each interface, beside the peers: add a question, fit the chat into a limit, add the reply."""

import gc
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

from benchmarks.common import data_parser, print_table
from benchmarks.databases import KINDS
from benchmarks.speed import chats, engine, frameworks, lists
from benchmarks.speed.timing import Group, measure, milliseconds, rows_of

HEADING = "Median / slowest 1%, ms"
LIMITS = (4000, 8000, 32_000, 128_000)
CHATS = (("short", 20), ("short", 200), ("short", 2000), ("long", 20), ("long", 2000))
LONGEST = (20_000, 200_000)
PLOTTED = (20, 200, 2000, 20_000)
HELD = (("short", 10_000), ("long", 4000))
DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}

COMPILING = Group(
    {"`compile`": engine.compiling, "`compile`, recall off": partial(engine.compiling, recall=False)},
    {"`trim_messages`": engine.trimming, "`Memory`": engine.remembering},
)
INTERFACES = [
    Group(
        COMPILING.ours | {"`compile` in `Store()`": partial(engine.storing, kind="memory")},
        COMPILING.peers,
    ),
    Group(
        {
            f"`compile` in a {DATABASES[kind]} store{label}": partial(storing, kind=kind)
            for kind in KINDS
            for label, storing in (("", engine.storing), (", async", engine.storing_async))
        },
        {"`Memory` on SQLite": engine.stock_storing},
    ),
    Group(
        {"`MosaicMemory`": frameworks.memory_sync, "`MosaicMemory`, async": frameworks.memory},
        {"`Memory`": engine.remembering},
    ),
    *(
        Group(
            {f"`with_memory`, `{call}`": partial(frameworks.chain, call=call)},
            {"`RunnableWithMessageHistory`": partial(frameworks.stock_chain, call=call)},
            {"the chain": partial(frameworks.bare_chain, call=call)},
        )
        for call in ("invoke", "stream", "ainvoke")
    ),
    *(
        Group(
            {f"`MosaicMiddleware`, `{call}`": partial(frameworks.agent, call=call)},
            {"`trim_messages` as middleware": partial(frameworks.stock_agent, call=call)},
            {"the agent": partial(frameworks.bare_agent, call=call)},
        )
        for call in ("invoke", "ainvoke")
    ),
    Group(
        {f"`MosaicChatEngine`, `{call}`": partial(frameworks.chat_engine, call=call) for call in ("chat", "achat")},
        {"`ContextChatEngine`, `achat`": frameworks.stock_chat_engine},
    ),
    Group({"`MosaicSynthesizer`, 12 nodes": frameworks.synthesizer}, {"compact mode": frameworks.stock_synthesizer}),
    Group({"Five tool calls a turn": engine.calling_tools}, {"`trim_messages`": engine.trimming_tools}),
    Group({"1,000 chunks": engine.with_chunks}, {"`trim_messages`, packing by hand": engine.trimming_with_chunks}),
    Group(
        {
            "Cold: a worker's first turn": engine.first_turn,
            "Cold: the same, recall off": partial(engine.first_turn, recall=False),
        },
        {"`Memory` on SQLite": engine.stock_first_turn},
    ),
    Group({"Snapshot to JSON and back": engine.snapshotting}, {"`messages_to_dict`": engine.serializing}),
    Group({"A lens view": engine.viewing, "A transaction with a slot": engine.transacting}, {}),
]
FLAT = {
    "`compile`": engine.compiling,
    "A lens with `roles`": partial(engine.compiling, lens={"messages": {"roles": "user"}}),
    "A lens with `tags`": engine.compiling_tagged,
    "A lens with a pure `filter`": partial(
        engine.compiling, lens={"messages": {"filter": lambda message: "?" in message.content, "pure": True}}
    ),
    "Cold: a worker's first turn": engine.first_turn,
}
HOLDERS = {
    "`compile`": engine.compiling,
    "`with_memory`": frameworks.chain,
    "`MosaicMemory`": frameworks.memory,
    "peer: a list of LangChain messages": engine.trimming,
}


def limits(talks, only):
    """A warm turn at 2,000 messages."""
    contenders = COMPILING.ours | COMPILING.peers
    for kind, talk in talks.items() if any(only in name for name in COMPILING.ours) else ():
        limited = ({name: partial(make, limit=limit) for name, make in contenders.items()} for limit in LIMITS)
        results = [measure(each, talk, 2000) for each in limited]
        print_table([f"{HEADING}: {kind} replies", *(f"{n:,} tokens" for n in LIMITS)], rows_of(COMPILING, results))


def interfaces(talks, only):
    rows = []
    for group in (group for group in INTERFACES if any(only in name for name in group.ours)):
        contenders = {**group.ours, **group.peers, **group.bare}
        rows += rows_of(group, [measure(contenders, talks[kind], size) for kind, size in CHATS])
    print_table([HEADING, *(f"{size:,} {kind}" for kind, size in CHATS)], rows)


def plain_lists(talks, only):
    """`fit` against `trim_messages`, by CPU time, so that a busy machine does not change the ratios."""
    cases = {
        "A growing list": (lists.fitting, lists.trimming),
        "Never seen": (lists.fitting_unseen, lists.trimming_unseen),
    }
    sizes = [(kind, size) for kind in talks for size in (200, 2000)]
    rows = []
    for case, (fitting, trimming) in cases.items():
        ours = {"`fit`": fitting, "`fit`, recall off": partial(fitting, recall=False)}
        peers = {"exact": trimming, "approximate": partial(trimming, trimmer=lists.trim_roughly)}
        if not any(only in name for name in ours):
            continue
        results = [measure(ours | peers, talks[kind], size, time.process_time) for kind, size in sizes]
        medians = [{name: median for name, (median, _) in result.items()} for result in results]
        for name in ours:
            cells = [
                f"{milliseconds(ms[name])} **{ms['exact'] / ms[name]:.3g}×** ({ms['approximate'] / ms[name]:.2g}×)"
                for ms in medians
            ]
            rows.append([f"{case}: {name}", *cells])
        for name in peers:
            rows.append([f"peer: `trim_messages`, {name}", *(milliseconds(ms[name]) for ms in medians)])
    print_table(["Median CPU time, ms", *(f"{size:,} {kind}" for kind, size in sizes)], rows)


def flat(talks, only):
    rows = []
    for name, contender in (pair for pair in FLAT.items() if only in pair[0]):
        few, many = (measure({name: contender}, talks["short"], size)[name][0] for size in LONGEST)
        rows.append([name, milliseconds(few), milliseconds(many), f"{many / few:.2f}×"])
    print_table(["Median, ms", *(f"{size:,} messages" for size in LONGEST), "Growth"], rows)


def cold(talks, only):
    """A worker's first turn on chats that are too long for the table of interfaces."""
    group = next(group for group in INTERFACES if engine.first_turn in group.ours.values())
    if any(only in name for name in group.ours):
        results = [measure(group.ours | group.peers, talks["short"], size) for size in PLOTTED[-2:]]
        print_table([HEADING, *(f"{size:,} short" for size in PLOTTED[-2:])], rows_of(group, results))


def memory(talks, only):
    holders = {name: holder for name, holder in HOLDERS.items() if only in name}
    rows = [[name, *(held(holder, talks[kind], size) for kind, size in HELD)] for name, holder in holders.items()]
    print_table(["Memory, and as a multiple of the text", *(f"{size:,} {kind}" for kind, size in HELD)], rows)


def held(contender, talk, size):
    """What a chat takes after a turn, its text included."""
    gc.collect()
    tracemalloc.start()
    chat = talk.chat(size)
    text_bytes = sum(len(message["content"].encode()) for message in chat)
    turn = contender(chat)
    turn(*talk.exchange())
    del chat
    gc.collect()
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return f"{taken / 1e6:.1f} MB, {taken / text_bytes:.1f}×"


def plot(talk, path):
    from matplotlib.figure import Figure

    results = [measure(COMPILING.ours | COMPILING.peers, talk, size) for size in PLOTTED]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip(COMPILING.peers | COMPILING.ours, "s^oo", strict=True):
        medians = [result[name][0] for result in results]
        (line,) = axes.loglog(PLOTTED, medians, marker=marker, linestyle="--" if name in COMPILING.peers else "-")
        label = {"`Memory`": "LlamaIndex Memory", "`trim_messages`": "LangChain trim_messages"}.get(name)
        label = label or name.replace("`compile`", "Mosaic")
        axes.annotate(label, (PLOTTED[-1], medians[-1]), (8, -3), textcoords="offset points", color=line.get_color())
    axes.set(xlabel="Messages in the chat", ylabel="Milliseconds a turn (median)")
    axes.set_xticks(PLOTTED, [f"{size:,}" for size in PLOTTED])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    tables = {table.__name__: table for table in (limits, interfaces, plain_lists, flat, cold, memory)}
    parser = data_parser(__doc__)
    parser.add_argument("--tables", nargs="*", choices=tables, default=tables, help="only these tables")
    parser.add_argument("--only", default="", help="only the rows with this in their name, and their peers")
    parser.add_argument("--plot", type=Path, help="save a plot of a turn against the chat's length here")
    arguments = parser.parse_args()
    talks = {"short": chats.short(arguments.data), "long": chats.long(arguments.data)}
    gc.collect()
    gc.freeze()  # so that no contender's collections have to walk the frameworks and the data
    for name in arguments.tables:
        start = time.perf_counter()
        tables[name](talks, arguments.only)
        print(f"The table of {name} took {time.perf_counter() - start:.0f} seconds.", file=sys.stderr)
    if arguments.plot:
        plot(talks["short"], arguments.plot)


main()
