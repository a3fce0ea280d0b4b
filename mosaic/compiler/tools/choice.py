"""Which tools a request offers. The choice follows from the chat alone, so every process makes the same one.

A change of tools loses the provider's whole cache. So the tools that were likely for one question stay for the next,
until a question plainly asks for a tool that is not among them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.request import Request
from mosaic.compiler.tools.finder import FIND_TOOLS, FOUND_TOOLS, finder_schema, listing, names_loaded_by
from mosaic.counting.meter import SMALLEST_TOOL, Meter
from mosaic.counting.schemas import Schema, is_deferred

if TYPE_CHECKING:
    from mosaic.compiler.history.transcript import Transcript
    from mosaic.compiler.inputs import Inputs
    from mosaic.compiler.tools.catalog import Ranking

MANY_TOOLS_SHARE = 0.5  # of the limit: an adapter chooses among tools whose schemas take more
TOOL_NAMES_SHARE = 0.4  # of the tools' room: the most for the names of those left out, and the least for those chosen
LEAST_LIKELY_TOOLS = 8  # a quarter of the tools are offered for a question, but no fewer than this

REQUIRED = "it is forced, or is always offered"
USED = "it was called in this chat"
FOUND = "find_tools loaded it"
LIKELY = "it matches the question"
STILL_THERE = "it matched an earlier question, and stays for the provider's cache"

_QUESTIONS_STEP = 32  # the choice goes back over one to two times so many questions
_RECENT_STEPS = 100  # in which loads are looked for


class ToolChoice(NamedTuple):
    """The tools of one request.

    Attributes:
        sent: The schemas to send: the chosen ones in the order given, and then `finder`.
        reasons: Why each tool that could have been left out is sent, by its index in the list that was given.
        left_out: The indexes of the tools that are not sent.
        finder: The schema of `find_tools`, if it is offered.
    """

    sent: Sequence[Schema]
    reasons: Mapping[int, str]
    left_out: frozenset[int]
    finder: Schema | None


def selects_tools(request: Request, meter: Meter) -> bool:
    """Whether only some of the request's tools are to be sent."""
    wanted = request.options.select_tools
    if not request.tools or wanted is False or not (wanted or request.selects_tools_if_large):
        return False
    # The provider's hidden prompt for tools is there however few they are.
    tokens = (meter.overhead(request.tools, None, True) - meter.overhead([SMALLEST_TOOL], None, True)) * meter.margin
    if not wanted and tokens <= request.options.usable * MANY_TOOLS_SHARE:
        return False
    return not any(map(_belongs_to_a_search, request.tools))


def _belongs_to_a_search(tool: Schema) -> bool:
    """Whether a tool shows that the provider, or the application, has a tool search of its own."""
    is_search = str(tool.get("type")).startswith("tool_search") or tool.get("function", tool).get("name") == FIND_TOOLS
    return is_search or is_deferred(tool)


class _Question(NamedTuple):
    """A question's ranking of the tools, and the entry of the history before which it was asked."""

    ranking: Ranking
    entry: int


class Chooser:
    """Chooses the tools of one request."""

    def __init__(self, inputs: Inputs) -> None:
        from mosaic.compiler.tools.catalog import catalog_of  # on first use, as it needs numpy

        self._inputs = inputs
        self._tools = tools = inputs.request.tools
        self._catalog = catalog = catalog_of(tools)
        self._costs = catalog.costs(inputs.meter)
        self._required = self._numbers([*inputs.request.forced_tools, *wording.OWN_TOOLS])  # no question names those
        self._most_likely = min(max(len(catalog.places) // 4, LEAST_LIKELY_TOOLS), tuning.MOST_LIKELY_TOOLS)

        room = int(inputs.options.usable * tuning.TOOLS_SHARE / inputs.meter.margin)
        self._listing_room = int(room * TOOL_NAMES_SHARE)
        # Room is left for every name, so that it does not depend on the choice.
        all_names = listing(list(catalog.numbers), self._listing_room, inputs.count)
        places = set(catalog.places)
        always = [tool for place, tool in enumerate(tools) if place not in places]
        taken = inputs.meter.overhead([*always, finder_schema({}, all_names)], None, True)
        self._room = max(room - taken, self._listing_room)

    def choose(self) -> ToolChoice:
        """Choose the tools that the chat has called or loaded, and those that its questions make likely."""
        inputs = self._inputs
        catalog = self._catalog
        if not catalog.places:
            return ToolChoice(self._tools, {}, frozenset(), None)
        questions = self._questions()
        likely, latest_change = self._likely_tools(questions)
        in_use = self._in_use(inputs.loop, len(inputs.loop.entries))
        for number, reason in self._in_use(inputs.transcript, len(inputs.transcript.entries)).items():
            in_use.setdefault(number, reason)
        chosen = self._filled(in_use, likely, latest_change.ranking)

        matches = set(questions[-1].ranking.order[: self._most_likely])
        reasons = {}
        for number in chosen:
            reason = LIKELY if number in matches else STILL_THERE
            if number in self._required:
                reason = REQUIRED
            reasons[catalog.places[number]] = in_use.get(number, reason)
        left_out = frozenset(catalog.places).difference(reasons)
        sent = [tool for place, tool in enumerate(self._tools) if place not in left_out]
        if not (left_out and inputs.request.offers_finder):
            return ToolChoice(sent, reasons, left_out, None)
        others = [function.name for number, function in enumerate(catalog.functions) if number not in chosen]
        finder = finder_schema(self._tools[catalog.places[0]], listing(others, self._listing_room, inputs.count))
        if inputs.meter.overhead([*sent, finder], None, True) >= inputs.meter.overhead(self._tools, None, True):
            return ToolChoice(self._tools, {}, frozenset(), None)  # leaving these out would save nothing
        return ToolChoice([*sent, finder], reasons, left_out, finder)

    def _questions(self) -> list[_Question]:
        """The latest questions, up to this request's. They start at a point that moves rarely."""
        inputs = self._inputs
        history = inputs.transcript
        step = _QUESTIONS_STEP
        first = max(bisect_left(history.openings, inputs.first), (len(history.openings) // step - 1) * step)
        texts = [(history.shown[entry].content, entry) for entry in history.openings[first:]]
        texts.append((wording.escape_tags(inputs.query), len(history.entries)))
        by_meaning = inputs.options.embed is not False
        return [_Question(self._catalog.ranking(text, by_meaning=by_meaning), entry) for text, entry in texts]

    def _likely_tools(self, questions: Sequence[_Question]) -> tuple[list[int], _Question]:
        """The likely tools after these questions, the likeliest first, and the question that last changed them."""
        latest_change = questions[0]
        likely = list(latest_change.ranking.order)
        for question in questions[1:]:
            ranking = question.ranking
            strong = ranking.order[: ranking.strong]
            in_use = self._in_use(self._inputs.transcript, question.entry) if strong else {}
            if likely and (not strong or self._filled(in_use, likely, latest_change.ranking).issuperset(strong)):
                continue
            # The last subject's best tools stay too, since the model may have asked the user before calling one.
            earlier = likely[: latest_change.ranking.strong]
            likely = list(dict.fromkeys([*strong, *earlier, *ranking.order]))
            latest_change = question
        return likely, latest_change

    def _filled(self, in_use: Iterable[int], likely: Sequence[int], ranking: Ranking) -> set[int]:
        """The tools that the room holds. One that is called while it is offered leaves the set as it was."""
        chosen = set(self._required)
        free = self._room - sum(self._costs[number] for number in chosen)
        in_use = list(in_use)
        # However many tools are in use, the newest of them and the question's best have their place.
        first = [*in_use[: tuning.FOUND_TOOLS], *likely[: max(ranking.strong, 1)]]
        for number in dict.fromkeys([*first, *in_use, *likely[: self._most_likely]]):
            cost = self._costs[number]
            is_newest = in_use[:1] == [number]  # it may pass the room, or a large tool could never be loaded
            if number in chosen or (cost > self._room and not is_newest):
                continue
            if cost > free and not is_newest:
                break
            chosen.add(number)
            free -= cost
        return chosen

    def _in_use(self, transcript: Transcript, end: int) -> dict[int, str]:
        """The tools that were called or loaded before an entry, the latest first, each with the reason."""
        in_use: dict[int, str] = {}
        for _, names, reason in sorted(_uses(transcript, end), key=lambda use: -use[0]):
            for number in self._numbers(names):
                in_use.setdefault(number, reason)
        return in_use

    def _numbers(self, names: Iterable[str]) -> list[int]:
        numbers = self._catalog.numbers
        return [numbers[name] for name in names if name in numbers]


def _uses(transcript: Transcript, end: int) -> Iterator[tuple[int, Sequence[str], str]]:
    """Each tool's latest call before an entry, and the latest loads: as an entry, the tools' names and a reason."""
    for name, results in transcript.by_tool.items():
        count = bisect_left(results, end)
        if name == FIND_TOOLS:
            for entry in results[max(count - _RECENT_STEPS, 0) : count]:
                yield entry, names_loaded_by(transcript.shown[entry].content), FOUND
        elif count:
            yield results[count - 1], [name], USED
    calls = bisect_left(transcript.calls, end)
    for entry in transcript.calls[max(calls - _RECENT_STEPS, 0) : calls]:
        if found := transcript.shown[entry].metadata.get(FOUND_TOOLS):
            yield entry, found, FOUND
