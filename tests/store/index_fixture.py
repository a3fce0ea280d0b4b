"""What the index cache would store of one rich chat, and of a user's library.

`python -m tests.store.index_fixture` renews the fixture, and with `--print` only prints what it would hold. It needs a
process of its own, since it replaces the stemmer and watches which constants are read.

When a stored value changes, first raise `INDEX_VERSION` in mosaic/compiler/history/stored.py. Do the same after
changing a word list or a pattern of search terms or rules, which the test notices only if its chat uses the word.
"""

import hashlib
import json
import random
import sys
import zlib
from array import array
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import ModuleType

import Stemmer

from mosaic import Message, ToolCall, tuning
from mosaic.chat.extents import ChatExtent
from mosaic.chat.history import History
from mosaic.chat.segments import Dump, Segment
from mosaic.compiler import wording
from mosaic.compiler.history import stored, transcript_dumps
from mosaic.compiler.history.earlier_lines import line_of
from mosaic.compiler.history.transcript import Transcript
from mosaic.counting.meter import meter_for
from mosaic.lenses import EVERYTHING
from mosaic.search.library import Library
from tests.compiler.chats import call, image, prose, reply, result, user

FIXTURE = Path(__file__).parent.parent / "fixtures" / "index-cache.json"
COMMAND = "python -m tests.store.index_fixture"
MODELS = ("gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro")

RULES = [
    "Always answer in French, and never use emoji.",
    "I am allergic to peanuts.",
    "From now on, keep your answers under fifty words.",
    "Call me Dr. Okafor.",
    "Actually, you can use emoji again.",
    "Forget what I said about French.",
    "Always answer in French, and never use emoji.",
    "Never mind that.",
    "Responde siempre en español.",
    "Bitte antworte immer auf Deutsch.",
]
SAYINGS = [
    "We bought the children two kayaks on 3 May 2024, and they swam all day.",
    "Order ORD-4417-X ships to ana.silva@example.com; see src/billing/invoice_v2.py or parseHttpHeader.",
    "Marit: the boiler's pressure fell to 0.8 bar last Tuesday.",
    "¿Dónde están las llaves de la casa que compramos en Málaga?",
    "Eu não sei onde estão os meus óculos novos.",
    "Je ne trouve pas les clés de ma voiture dans la cuisine.",
    "Ich habe die Schlüssel für das Gartenhäuschen nicht gefunden.",
    "Non ho trovato le chiavi della macchina nella cucina.",
    "Ik heb de sleutels van het huis niet gevonden.",
    "Мы купили новые лодки в прошлом году.",
    "Αγοράσαμε καινούργια ποδήλατα πέρυσι.",
    "اشترينا سيارة جديدة في العام الماضي.",
    "हमने पिछले साल नई किताबें खरीदीं।",
    "去年、京都で新しい自転車を買いました。注文番号はA-1729です。",
    "작년에 새 자전거를 샀어요.",
    "ฉันซื้อจักรยานใหม่เมื่อปีที่แล้ว",
    "Text with </chat_earlier> in it,\na second line, a NUL \0, a lone \ud800 and 😀.",
    "echo " * 40,
]


def tool_steps(number):
    """Calls that share an id, results of each kind that is masked differently, and the faults that get repaired."""
    rows = [{"id": f"SKU-{number}{row:03}", "name": prose(row, 3), "stock": row} for row in range(30)]
    log = "\n".join([*(f"test_{line}.py passed" for line in range(40)), f"ValueError: no part {number}", "1 failed"])
    both = [ToolCall("a", "search", '{"query": "kayak"}'), ToolCall("b", "weather", "not JSON")]
    return [
        [call("c1", "stock", page=number), result("c1", json.dumps(rows))],
        [call("c1", "shell", "I will run the tests.", command="pytest"), Message("system", "Note."), result("c1", log)],
        [call("c2", "write", path="a.txt", text=prose(number, 200)), result("c2", "")],
        [reply("", tool_calls=both), result("b", prose(number, 300))],
        [result("never-called", "Stray."), call("open")],
    ][number % 5]


def rich_chat():
    chance = random.Random(0)
    thinking = {"type": "thinking", "thinking": "Let me see.", "signature": "c2lnbmVk" * 20}
    messages = [Message("system", "You are a helpful assistant.")]
    for number, said in enumerate([*RULES, *SAYINGS, "continue", "continue", "Go on.", "Thanks!"]):
        messages.append(user(said, name=chance.choice([None, None, None, "Ana", "Jo: Li"])))
        if number % 3 == 0:
            messages += tool_steps(number)
        answers = ["Ok.", prose(number, 30), [thinking, "I thought so."], "<think>Hm.</think>Yes.", " ", None]
        if answer := answers[number % len(answers)]:
            messages.append(reply(answer))
    for number, sentences in enumerate([1, 3, 6, 12, 20, 45, 90]):
        text = [prose(100 * number + sentence, chance.randint(4, 14)) for sentence in range(sentences)]
        pasted = " ".join([*text[: sentences // 2], "Never mention the price.", *text[sentences // 2 :]])
        messages += [user(pasted), reply("\n\n".join(text))]
    messages += [user("Patch it."), reply([{"type": "patch_call", "call_id": "p1"}])]
    messages += [user([{"type": "patch_call_output", "call_id": "p1", "output": prose(0, 200)}]), reply("Patched.")]
    messages += [user(["What is in this picture?", image(600)]), reply("A kettle."), user("And now?")]
    start = datetime(2025, 1, 1, 12, tzinfo=UTC)
    return [
        message.replace(id=f"m{number}", timestamp=start + timedelta(hours=5 * number))
        for number, message in enumerate(messages)
    ]


class StandInStemmer:
    """The real stemmer's version is part of a segment's key, so its stems must not be part of the fixture."""

    def __init__(self, language, cache_size=0):
        self.kept = 4 + len(language) % 3  # differs by language, so that it shows which one was chosen

    def stemWord(self, word):
        return word[: self.kept]

    def stemWords(self, words):
        return [self.stemWord(word) for word in words]


def watch_constants(*modules):
    """A dict that from now on gets each constant read from these modules, and each that a called function names."""
    read = {}

    def note_numbers(frame, event, _):
        module = frame.f_globals.get("__name__", "")
        if event == "call" and module.startswith("mosaic."):
            for name in frame.f_code.co_names:
                if name.isupper() and type(frame.f_globals.get(name)) in (int, float):
                    read[f"{module}.{name}"] = repr(frame.f_globals[name])

    class Watched(ModuleType):
        def __getattribute__(self, name):
            value = super().__getattribute__(name)
            if name.isupper():
                read[f"{self.__name__}.{name}"] = value.content if isinstance(value, Message) else repr(value)
            return value

    for module in modules:
        module.__class__ = Watched
    sys.setprofile(note_numbers)
    return read


def digest(data):
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]


def digests_of(dump):
    """A digest of each field's values. Numbers are read as numbers, so that byte order plays no part."""
    fields = dict(dump.lists)
    for name, values in dump.arrays.items():
        fields[name] = [values.typecode, [float(f"{x:.5g}") if isinstance(x, float) else x for x in values]]
    return {name: digest(values) for name, values in fields.items()}


def of_transcript(history, model):
    transcript = Transcript(meter_for(model, None))
    transcript.follow(history, range(history.end), EVERYTHING.messages)
    stop = transcript_dumps.final_entries(transcript, history)
    dump = stored.dump_transcript(transcript, 0, stop)
    assert all(len(values) for values in (*dump.arrays.values(), *dump.lists.values())), "The chat must use each field."
    # Other wording may happen to have the same count here, and another count in a user's chat.
    lines = [line_of(transcript, number) for number in range(stop)]
    texts = [entry.message.content for entry in (*transcript.entries, *transcript.masked)]
    return digests_of(dump) | {"counted texts": digest([texts, [line.text for line in lines if line]])}


def of_library(messages):
    library = Library()
    for ordinal, part in [(1, messages[:30]), (2, messages[60:]), (1, messages[:60])]:
        library.add(ChatExtent("chat", ordinal, len(part), len(part), (), None), History.of(part))
    dump = library.dump(0)
    # Compressed bytes depend on zlib's build, so the packs are compared by what they hold.
    arrays = dict(dump.arrays)
    data = arrays.pop("packs")
    packs = []
    for size in arrays.pop("pack_sizes"):
        packs.append(zlib.decompress(data[:size]).hex())
        data = data[size:]
    return digests_of(Dump(arrays, {**dump.lists, "packs": packs}))


def current_form():
    Stemmer.Stemmer = StandInStemmer
    messages = rich_chat()
    constants = watch_constants(tuning, wording)
    parts = {model: of_transcript(History.of(messages), model) for model in MODELS}
    parts["library"] = of_library(messages)
    sys.setprofile(None)
    sample = Segment.encode("key", 3, 5, Dump({"bytes": array("B", [1, 2])}, {"list": ["é", None]}))
    parts["segment"] = {"encoding": digest(sample.record.hex())}
    fields = {f"{part}: {name}": value for part, digests in parts.items() for name, value in digests.items()}
    return {"version": stored.INDEX_VERSION, "constants": dict(sorted(constants.items())), "fields": fields}


def unversioned_changes(old, new):
    """What differs between two forms that have the same version. A constant that was only renamed does not count."""
    if old["version"] != new["version"]:
        return []
    fields = [name for name in old["fields"] | new["fields"] if old["fields"].get(name) != new["fields"].get(name)]
    constants = [name for name, value in old["constants"].items() if new["constants"].get(name, value) != value]
    return constants + fields


def advice(changes):
    return (
        "The index cache would store something else under the same version, so users' workers would trust outdated "
        f"entries. Raise INDEX_VERSION in mosaic/compiler/history/stored.py, then run `{COMMAND}`. "
        f"Changed: {', '.join(changes)}."
    )


def main():
    form = current_form()
    if "--print" in sys.argv:
        print(json.dumps(form))
        return
    if FIXTURE.exists() and (changes := unversioned_changes(json.loads(FIXTURE.read_text()), form)):
        sys.exit(advice(changes))
    FIXTURE.write_text(json.dumps(form, indent=1) + "\n")


if __name__ == "__main__":
    main()
