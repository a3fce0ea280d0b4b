"""A user's chats, and a stand-in for the model that takes notes."""

import json
import re

from mosaic import MemoryTools, Message, ToolCall

NUMBER = "My phone number is 555-0199."


def talk(store, chat, text, reply="I see.", user="ana", **fields):
    """One turn. Gives the user's message."""
    with store.turn(chat, user=user) as ctx:
        message = ctx.add_message("user", text, **fields)
        ctx.add_message("assistant", reply)
    return message


def call(ctx, name, **arguments):
    """One step of a tool loop. Gives the tool's result."""
    call_id = f"call{len(ctx.all_messages())}"
    ctx.add_message("assistant", "", tool_calls=[ToolCall(call_id, name, json.dumps(arguments))])
    result = MemoryTools(ctx).run(name, arguments)
    ctx.add_message("tool", result, tool_call_id=call_id)
    return result


def remembered(store, chat, text=NUMBER, note="Phone number is 555-0199."):
    """A turn in which the model remembers. Gives the memory."""
    with store.turn(chat, user="ana") as ctx:
        ctx.add_message("user", text)
        call(ctx, "remember", text=note)
        ctx.add_message("assistant", f"Got it: {text.split()[-1]}")
    return store.memories("ana").list()[-1]


def pad(store, chat, turns=60):
    with store.turn(chat, user="ana") as ctx:
        for turn in range(turns):
            ctx.add_messages([Message("user", f"Tell me of star {turn}."), Message("assistant", "It shines. " * 30)])


def notes(store, user="ana"):
    return [note.text for note in store.memories(user).list()]


def text_of(prompt):
    return json.dumps(prompt.to_openai(), ensure_ascii=False)


def request(store, chat="new", question="What is my phone number?", user="ana", **options):
    return text_of(store.load(chat, user=user).compile(**{"limit": 2000, **options}, question=question))


class NoteTaker:
    """It notes each message that starts with "I ". `meanwhile` runs once, while it is reading."""

    def __init__(self, meanwhile=None):
        self.requests = []
        self.meanwhile = meanwhile

    def __call__(self, text):
        self.requests.append(text)
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            meanwhile()
        found = re.findall(r"^(\d+): (I .*)", text, re.MULTILINE)
        return json.dumps([{"add": said, "message": int(number)} for number, said in found])

    @property
    def read(self):
        return [said for text in self.requests for said in re.findall(r"^\d+: (.*)", text, re.MULTILINE)]
