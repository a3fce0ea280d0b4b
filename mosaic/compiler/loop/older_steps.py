"""How the older steps of a long tool loop give way: by their value, and not only by their age."""

from __future__ import annotations

from collections.abc import Sequence

from mosaic import tuning
from mosaic.basics.allocator import round_up
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.step_notes import ChosenSteps, OlderSteps, with_notes
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.shorten import shortened_together
from mosaic.compiler.wire.repair import Entry, Unit
from mosaic.counting.meter import Meter

_GAP_TOKENS = 24  # to say that steps were dropped


class OlderStepsFitter:
    """Fits the steps before step `end` into a room. A message of more than `bulk` tokens is bulk.

    In order of value: the newest step, the identifiers of what is cut, the latest plan, the first steps, the recent
    ones with their bulk reduced, a line for each older one, and the newest bulk.
    """

    def __init__(self, inputs: Inputs, end: int, bulk: int) -> None:
        self._inputs = inputs
        self._newest = end - 1
        self._bulk = bulk
        self._steps = Steps.of(inputs.loop)
        self._forms: dict[int, Unit] = {}  # what is sent of each step that is kept
        self._lines: dict[int, str] = {}
        self._free = 0
        self._has_room_for_gaps = False

    def fit(self, room: int, summary: str, summary_room: int) -> OlderSteps:
        """What is sent in `room`. `summary` stands for what is cut, and is given `summary_room` whatever its length."""
        self._free = room - summary_room
        spared = self._keep_newest()

        least, most = tuning.MENTIONS_TOKENS
        mentions_room = min(max(int(room * tuning.MENTIONS_SHARE), least), most, max(self._free - spared, 0))
        self._free -= mentions_room

        for step in self._steps.plans(self._newest):
            self._keep_plan(step, int(room * tuning.PLAN_SHARE))
        self._keep_opening(int(room * tuning.OPENING_SHARE))

        recall_room = min(int(room * tuning.LOOP_RECALL_SHARE), self._free // 3)
        if not self._inputs.options.recall or recall_room <= tuning.PASSAGE_TOKENS + 3 * tuning.SHORTEST_QUOTE:
            recall_room = 0
        self._free -= recall_room

        self._keep_recent()
        chosen = ChosenSteps(dict(sorted(self._forms.items())), self._lines, self._has_room_for_gaps)
        return with_notes(self._inputs, chosen, summary, recall_room, mentions_room, max(self._free, 0))

    def _keep_newest(self) -> int:
        """Keep the newest step, and give the tokens to spare for the others: all that they need, if that is little."""
        room = self._free
        most = int(room * tuning.OLDER_CALLS_SHARE)
        older = 0
        for step in reversed(range(self._newest)):
            older += self._cost(self._reduced(step))
            if older >= most:
                break
        form = self._steps.whole(self._newest)
        if self._cost(form) > room - min(older, most // 2):
            form = fitted_step(form, room - min(older, most), self._inputs)
        self._forms[self._newest] = form
        self._free -= self._cost(form)
        return older if 0 < older < most else _GAP_TOKENS

    def _keep_plan(self, step: int, room: int) -> None:
        """Keep a step that sets a plan. Its result often repeats the plan, and so is the first to be reduced."""
        room = min(room, self._free)
        whole = self._steps.whole(step)
        if not self._keep(step, whole, room // 2):
            asking = [entry for entry in whole if entry.message.role != "tool"]
            self._keep(step, asking + self._reduced(step)[len(asking) :], room)

    def _keep_opening(self, room: int) -> None:
        """Keep the first steps. A task that a tool has fetched is often somewhat larger than other small results."""
        floor = self._free - min(room, self._free // 2)
        for step in range(self._newest):
            if step in self._forms:
                continue
            left = self._free - floor
            if self._keep(step, self._with_whole_results(step), min(left, room * 2 // 3)):
                continue
            if not self._keep(step, self._reduced(step), left):
                break

    def _keep_recent(self) -> None:
        """Keep the latest steps, the newest of them with whole results, and a line for each of the next older ones."""
        reduced = self._recent_reduced()
        spare = self._free - sum(map(self._cost, reduced.values()))  # for whole results
        drops_steps = spare < 0
        lines_room = 0
        if drops_steps:
            lines_room = int(self._free * tuning.STEP_LINES_SHARE)
            spare = int((self._free - lines_room) * tuning.WHOLE_STEPS_SHARE)
        usual_extra = spare // 2
        for step, form in reduced.items():
            fuller = self._with_whole_results(step)
            extra = self._cost(fuller) - self._cost(form)
            most_extra = max(usual_extra, spare if step == self._newest - 1 else 0)
            is_superseded = form[-1].cut == "masked"
            is_wanted_whole = extra <= most_extra and not is_superseded
            if is_wanted_whole and extra <= spare and self._keep(step, fuller, self._free - lines_room):
                spare -= extra
            elif not self._keep(step, form, self._free - lines_room):
                break
            elif is_wanted_whole:
                spare = 0  # so that older bulk does not come and go
        if drops_steps:
            self._keep_lines()

    def _recent_reduced(self) -> dict[int, Unit]:
        """The smallest forms of the steps that are not yet kept, from the newest back to the first that overflows."""
        later_calls: dict[tuple[str, str], int] = {}
        self._note_calls(self._newest, later_calls)
        reduced = {}
        free = self._free
        for step in reversed(range(self._newest)):
            if step in self._forms:
                continue
            reduced[step] = self._if_superseded(step, later_calls) or self._reduced(step)
            self._note_calls(step, later_calls)
            free -= self._cost(reduced[step])
            if free < 0:
                break
        return reduced

    def _keep_lines(self) -> None:
        """Give the newest of the dropped steps a line each. A step stays between pages of lines, for the cache."""
        tags = sum(map(self._inputs.count, wording.STEPS)) + 2
        self._reserve_gaps(tags)
        page = tuning.LINES_A_PAGE
        between_pages = []
        for step in reversed(range(self._newest)):
            if step in self._forms:
                continue
            if step % page == 0 and len(self._lines) >= page // 2:
                small = fitted_step(self._steps.whole(step), 2 * tuning.GIST_TOKENS, self._inputs)
                if self._keep(step, small, min(self._free - tags, 4 * tuning.GIST_TOKENS)):
                    self._free -= tags
                    between_pages.append(step)
                    continue
            line = self._steps.line(step, self._inputs.query, shows_refs=self._inputs.shows_refs)
            tokens = self._inputs.count(line)
            if tokens > self._free:
                if len(self._lines) > 5 * page:  # the oldest page is whole or absent, so that it seldom changes
                    self._drop_before(round_up(step + 1, 2 * page), between_pages)
                return
            self._lines[step] = line
            self._free -= tokens

    def _reserve_gaps(self, tags: int) -> None:
        """Set aside what it takes to tell of each run of dropped steps."""
        gaps = sum([step > 0 and step - 1 not in self._forms for step in self._forms])
        large = 10 * (self._newest + 1)  # as many digits as any figure in the note
        large_ref = max(large, self._inputs.loop.entries[0].ref)
        refs = (large_ref, large_ref) if self._inputs.shows_refs else None
        self._free -= gaps * (self._inputs.count(wording.omitted_steps(large, refs)) + 2)
        self._has_room_for_gaps = self._free >= 0
        self._free -= gaps * tags

    def _drop_before(self, start: int, between_pages: Sequence[int]) -> None:
        self._lines = {step: line for step, line in self._lines.items() if step >= start}
        for step in between_pages:
            if step < start:
                del self._forms[step]

    def _if_superseded(self, step: int, later_calls: dict[tuple[str, str], int]) -> Unit | None:
        """The step with only a marker for its bulky results, if later calls have asked the very same."""
        answers = list(self._steps.answers(step))
        if any((call.name, call.arguments) not in later_calls for call, _ in answers):
            return None
        if self._cost([result for _, result in answers]) <= self._bulk:
            return None
        markers = []
        for call, result in answers:
            refs = (result.ref, later_calls[call.name, call.arguments]) if self._inputs.shows_refs else None
            marker = result.message.replace(content=wording.superseded_result(refs))
            markers.append(result._replace(message=marker, cut="masked"))
        form = self._reduced(step)
        small = form[: -len(markers)] + markers
        return small if self._cost(small) < self._cost(form) else None

    def _note_calls(self, step: int, calls: dict[tuple[str, str], int]) -> None:
        """Add the step's calls to `calls`, which has the ref of each result by its tool and arguments."""
        for call, result in self._steps.answers(step):
            calls[call.name, call.arguments] = result.ref

    def _reduced(self, step: int) -> Unit:
        return self._steps.reduced(step, self._bulk, self._inputs.query)

    def _with_whole_results(self, step: int) -> Unit:
        return self._steps.with_short_calls(step, self._bulk)

    def _keep(self, step: int, form: Unit, room: int) -> bool:
        """Keep the step in this form if that fits in `room`, and say whether it does."""
        tokens = self._cost(form)
        if tokens > room:
            return False
        self._forms[step] = form
        self._free -= tokens
        return True

    def _cost(self, form: Unit) -> int:
        return cost_of(form, self._inputs.meter)


def fitted_step(step: Unit, room: int, inputs: Inputs) -> Unit:
    """The step within `room`, or else as small as it gets. Notes from the user's side stay whole."""
    notes = [entry for entry in step if entry.message.role == "user"]
    others = [entry for entry in step if entry.message.role != "user"]
    short = iter(shortened_together(others, room - cost_of(notes, inputs.meter), inputs.meter, inputs.query))
    return [entry if entry.message.role == "user" else next(short) for entry in step]


def cost_of(entries: Sequence[Entry], meter: Meter) -> int:
    """The entries' tokens, with the filler that a note needs after the results before it."""
    tokens = sum([meter.message(entry.message) for entry in entries])
    if entries and entries[0].message.role == "user":
        tokens += meter.message(wording.NO_REPLY)
    return tokens
