"""The rule for a caller's list, on chats whose few texts repeat all the time."""

import random
from contextlib import suppress

import pytest

from mosaic import ContextManager, InputError, Message
from mosaic.turns.syncing import reconcile

SEEDS = range(300)


def random_chat(rng):
    roles = ("user", "assistant") * rng.randint(1, 8)
    context = ContextManager()
    context.add_messages([Message(role, rng.choice(["Yes", "No"])) for role in roles])
    return context


def without_ids(messages):
    return [Message(message.role, message.content) for message in messages]


@pytest.mark.parametrize("has_ids", [False, True])
def test_any_tail_of_a_chat_adds_only_its_question(has_ids):
    for seed in SEEDS:
        context = random_chat(rng := random.Random(seed))
        before = context.all_messages()
        tail = before[rng.randrange(len(before) + 1) :]
        question = Message("user", rng.choice(["Yes", "No"]))
        assert not reconcile(context, [*(tail if has_ids else without_ids(tail)), question], is_input=True), seed
        assert without_ids(context.all_messages()) == [*without_ids(before), question], seed


def test_a_list_with_ids_that_stops_early_rewinds_to_just_there():
    for seed in SEEDS:
        context = random_chat(rng := random.Random(seed))
        kept = context.all_messages()[: 2 * rng.randint(1, context.turn_count + 1)]
        reconcile(context, [*kept, Message("user", "New")], is_input=True)
        assert context.all_messages()[:-1] == kept, seed


def test_a_whole_list_with_an_edit_becomes_the_chat_or_changes_nothing():
    accepted = 0
    for seed in SEEDS:
        context = random_chat(rng := random.Random(seed))
        expected = without_ids(context.all_messages())
        edited = list(expected)
        index = rng.randrange(len(edited))
        edited[index] = edited[index].replace(content="Edited")
        with suppress(InputError):
            reconcile(context, edited)
            expected = edited
            accepted += 1
        assert without_ids(context.all_messages()) == expected, seed
    assert accepted > len(SEEDS) / 2
