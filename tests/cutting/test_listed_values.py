"""The values that stand in for omitted JSON never pass for the whole, or for records."""

import json

from hypothesis import given
from hypothesis import strategies as st

from mosaic.compiler import wording
from mosaic.cutting.outputs import cutter_for, gist

CODES = st.lists(st.integers(0, 30).map("AB{:04}".format), min_size=1, max_size=12)
FLIGHTS = [
    {"flight": f"HAT{100 + n}", "name": f"Sky Lark {n}", "price": 90 + n % 7, "leaves": f"{10 + n % 5}:00", "tax": 12}
    for n in range(40)
]


def lists_in(line):
    groups = (group.partition(": ") for group in line.removesuffix("; ...").split("; ") if group)
    return {label: values.split(", ") for label, _, values in groups}


@given(st.dictionaries(st.sampled_from(["orders", "returns", "cards"]), CODES, min_size=1), st.integers(5, 120), CODES)
def test_a_list_is_whole_or_ends_in_dots(data, tokens, known):
    for label, values in lists_in(gist(json.dumps(data), tokens, None, known)).items():
        listed = set(values) - {"..."}
        assert listed <= set(data[label])
        assert (values[-1] == "...") == (listed != set(data[label]))


def test_the_figures_of_several_records_are_not_listed_side_by_side():
    *whole, marker = json.loads(cutter_for(json.dumps(FLIGHTS), None).within(3000, wording.gap))
    assert whole == FLIGHTS[: len(whole)]
    named = lists_in(marker.partition("They mention ")[2].removesuffix(" ...]"))
    assert set(named) == {"flight", "name", "tax"}
    assert named["flight"] == [flight["flight"] for flight in FLIGHTS[len(whole) :]]


def test_figures_stay_where_nothing_can_be_paired_with_them():
    booking = {"booking": "ZX81QL", "seats": [12, 14], "total": 402}
    assert gist(json.dumps(booking), 60, None) == "booking: ZX81QL; seats: 12, 14; total: 402"


def test_values_that_were_too_long_or_too_many_to_collect_count_too():
    assert gist(json.dumps({"guests": ["Ana", "Maria " * 20]}), 60, None) == "guests: Ana, ..."
    jobs = json.dumps([{"status": "done" if number < 4900 else "stuck"} for number in range(5000)])
    assert gist(jobs, 60, None) == "status: done, ..."
    assert "status: done, ..." in cutter_for(jobs, None).within(400, wording.gap)


def test_a_gist_that_lacks_whole_keys_ends_in_dots():
    airports = {"ORD": "Chicago", "LGA": "LaGuardia", "EWR": "Newark", "BOS": "Boston"}
    assert gist(json.dumps(airports), 12, None) == "LGA: LaGuardia; ..."
    assert gist(json.dumps(airports), 60, None).endswith("EWR: Newark; BOS: Boston")
