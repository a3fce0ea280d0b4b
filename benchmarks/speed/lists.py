"""Contenders for a list of messages that the caller keeps, and passes whole on every turn."""

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages, trim_messages
from langchain_core.messages.utils import count_tokens_approximately

from benchmarks.speed.engine import LIMIT, trim
from mosaic import fit
from mosaic.calls.lists import chats


def fitting(chat, **options):
    messages = list(chat)

    def turn(question, reply):
        messages.append({"role": "user", "content": question})
        fit(messages, limit=LIMIT, **options)
        messages.append({"role": "assistant", "content": reply})

    return turn


def fitting_unseen(chat, **options):
    """Every turn reaches a worker that has not seen the chat."""

    def turn(question, reply):
        chats.forget_lists()
        fit([*chat, {"role": "user", "content": question}], limit=LIMIT, **options)

    return turn


def trim_roughly(messages):
    counter = count_tokens_approximately
    return trim_messages(messages, max_tokens=LIMIT, token_counter=counter, start_on="human", include_system=True)


def trimming(chat, trimmer=trim):
    messages = convert_to_messages(chat)

    def turn(question, reply):
        messages.append(HumanMessage(question))
        trimmer(messages)
        messages.append(AIMessage(reply))

    return turn


def trimming_unseen(chat, trimmer=trim):
    """It starts from the same dicts as `fitting_unseen`."""
    return lambda question, reply: trimmer(convert_to_messages([*chat, question]))
