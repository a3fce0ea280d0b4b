"""The arithmetic that divides history's room."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mosaic.compiler.history.tiers import Demand, Limits, RecentMessage, Tiers, size_tiers

DEFAULTS = Limits()
tokens = st.integers(0, 3000)


@st.composite
def demands(draw):
    offer = draw(st.integers(0, 200_000))
    return Demand(
        offer,
        protected=draw(st.integers(0, offer)),
        question=draw(tokens),
        past_offers=draw(st.lists(st.integers(0, 200_000), max_size=2)),
        masked_slack=draw(st.integers(-5000, 5000)),
        summary=draw(tokens),
        identifiers=draw(tokens),
        step_lines=draw(tokens),
    )


@given(demands())
def test_the_tiers_add_up_to_the_offer_and_none_is_negative(demand):
    tiers = size_tiers(demand, DEFAULTS)
    assert tiers.summary + tiers.steps + tiers.shared == demand.offer
    assert min(tiers) >= 0
    assert tiers.recall <= tiers.usual_recall <= tiers.widest_recall <= tiers.steady
    assert tiers.recall + tiers.earlier <= tiers.steady


@given(demands())
def test_neither_the_summary_nor_lasting_messages_take_from_the_latest_exchanges(demand):
    tiers = size_tiers(demand, DEFAULTS)
    assert tiers.summary + tiers.lasting <= demand.offer - demand.protected


@pytest.mark.parametrize("question", [0, 40, 900])
def test_the_length_of_the_question_moves_no_stable_size(question):
    tiers = size_tiers(Demand(8000 - question, protected=300, question=question), DEFAULTS)
    assert (tiers.steady, tiers.recall, tiers.earlier, tiers.lasting) == (8000, 1600, 3200, 800)


def test_a_tighter_past_turn_sets_the_steady_sizes():
    assert size_tiers(Demand(8000, past_offers=[9000, 5000]), DEFAULTS).steady == 5000


def test_recall_keeps_a_smaller_share_of_a_larger_room():
    shares = [size_tiers(Demand(offer), DEFAULTS).recall / offer for offer in (8000, 32_000, 128_000)]
    assert shares[0] > shares[1] > shares[2] > 0


def test_without_recall_only_the_summary_stands_beside_the_window():
    tiers = size_tiers(Demand(4000, summary=600, step_lines=300), Limits(recalls=False))
    assert tiers == Tiers(summary=600, steps=0, shared=3400)


def test_a_question_about_the_past_takes_its_room_from_the_stable_tier():
    usual, wide = (size_tiers(Demand(8000), DEFAULTS, recall=recall) for recall in (None, 6000))
    assert (wide.recall, wide.earlier, wide.shared) == (6000, 1000, usual.shared)


def test_a_chat_of_tool_results_keeps_no_room_free_for_recall_unless_it_is_asked_to():
    demand = Demand(8000, is_mostly_steps=True)
    tiers = size_tiers(demand, DEFAULTS)
    assert (tiers.recall, tiers.usual_recall, tiers.earlier) == (0, 3200, 3200)
    assert size_tiers(demand, DEFAULTS, recall=6000).recall == 6000
    assert size_tiers(demand, Limits(caps={"recall": 500})).recall == 500


def test_recall_leaves_a_chat_of_tool_results_most_of_its_room():
    assert size_tiers(Demand(12_000), DEFAULTS).widest_recall == 10_800
    assert size_tiers(Demand(12_000, is_mostly_steps=True), DEFAULTS).widest_recall == 3200


def test_steps_get_lines_only_once_they_are_dropped():
    demand = Demand(8000, identifiers=80, step_lines=300)
    assert size_tiers(demand._replace(masked_slack=10), DEFAULTS).steps == 80
    assert size_tiers(demand._replace(masked_slack=-10), DEFAULTS).steps == 380
    assert size_tiers(demand._replace(masked_slack=10, summary=200), DEFAULTS).steps == 380


def test_the_earlier_lines_give_way_to_a_paste_in_quarters():
    def earlier(size):
        return size_tiers(Demand(8000, recent_messages=[RecentMessage(size, size + 200)]), DEFAULTS).earlier

    assert [earlier(size) for size in (500, 3500, 4500, 6000)] == [3200, 2400, 1600, 0]
    assert earlier(9000) == 3200  # no window could hold it


def test_the_callers_shares_replace_the_defaults():
    limits = Limits(caps={"recall": 500, "earlier": 0}, steps_share=0.1)
    tiers = size_tiers(Demand(8000, step_lines=100), limits)
    assert (tiers.recall, tiers.widest_recall, tiers.earlier, tiers.lasting, tiers.steps) == (500, 500, 0, 0, 800)
