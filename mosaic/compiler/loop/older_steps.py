"""How the older steps of a long tool loop give way: by their value, and not only by their age."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import round_up
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.mentions import mentions
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.shorten import shortened_together
from mosaic.compiler.wire.repair import Entry, Unit, prefixed, suffixed
from mosaic.counting.meter import Meter
from mosaic.values.messages import Message, plain_text

_GAP_TOKENS = 24  # to say that steps were dropped


class OlderSteps(NamedTuple):
    """What is sent of some steps. Nothing is cut from entry `whole_from` on, and `lined` entries have only a line."""

    entries: list[Entry]
    whole_from: int
    lined: Sequence[tuple[Entry, str]] = ()
    recalled: tuple[Quote, ...] = ()


class OlderStepsFitter:
    """Fits the steps before step `end` into a room. A message of more than `bulk` tokens is bulk.

    In order of value: the newest step, the identifiers of what is cut, the latest plan, the first steps, the recent
    ones with their bulk reduced, a line for each older one, and the newest bulk.
    """

    def __init__(self, inputs: Inputs, end: int, bulk: int) -> None:
        self._inputs, self._end, self._bulk = inputs, end, bulk
        self._steps, self._meter, self._task = Steps.of(inputs.loop), inputs.meter, inputs.query
        self._forms: dict[int, Unit] = {}
        self._has_room_for_gaps = False

    def fit(self, room: int, summary: str, summary_room: int) -> OlderSteps:
        """`summary` stands for what is cut, and is given `summary_room` whatever its length."""
        few = self._keep_newest(room - summary_room)
        self._free = room - summary_room - cost_of(self._forms[self._end - 1], self._meter)
        least, most = tuning.MENTIONS_TOKENS
        listing = min(max(int(room * tuning.MENTIONS_SHARE), least), most, max(self._free - (few or _GAP_TOKENS), 0))
        self._free -= listing
        for step in self._steps.plans(self._end - 1):
            self._keep_plan(step, int(room * tuning.PLAN_SHARE))
        self._keep_opening(int(room * tuning.OPENING_SHARE))
        recall = min(int(room * tuning.LOOP_RECALL_SHARE), self._free // 3) * bool(self._inputs.options.recall)
        self._free -= (recall := recall * (recall > tuning.PASSAGE_TOKENS + 3 * tuning.SHORTEST_QUOTE))
        self._keep_recent()
        return self._written(summary, recall, listing)

    def _keep_newest(self, room: int) -> int:
        """Give the tokens of all older steps, reduced, if they are few enough to be spared beside it; or else 0."""
        spared, most = 0, int(room * tuning.OLDER_CALLS_SHARE)
        for step in reversed(range(self._end - 1)):
            if (spared := spared + self._cost(self._reduced(step))) >= most:
                break
        whole = self._steps.whole(self._end - 1)
        fits = self._cost(whole) <= room - min(spared, most // 2)
        self._forms[self._end - 1] = whole if fits else fitted_step(whole, room - min(spared, most), self._inputs)
        return spared if spared < most else 0

    def _keep_plan(self, step: int, room: int) -> None:
        """Its result often repeats it."""
        whole, room = self._steps.whole(step), min(room, self._free)
        asking = [entry for entry in whole if entry.message.role != "tool"]
        results = self._reduced(step)[len(asking) :]
        self._keep(step, whole, room // 2) or self._keep(step, asking + results, room)

    def _keep_opening(self, room: int) -> None:
        """A task that a tool has fetched is often somewhat larger than other small results."""
        floor = self._free - min(room, self._free // 2)
        for step in (step for step in range(self._end - 1) if step not in self._forms):
            lean = self._steps.reduced(step, self._bulk, self._task, results=False)
            left = self._free - floor
            if not (self._keep(step, lean, min(left, room * 2 // 3)) or self._keep(step, self._reduced(step), left)):
                break

    def _keep_recent(self) -> None:
        older = (step for step in reversed(range(self._end - 1)) if step not in self._forms)
        reduced, free = {}, self._free
        repeated: dict[tuple[str, str], int] = {}
        self._later_calls(self._end - 1, repeated)
        for step in older:
            reduced[step] = form = self._unless_repeated(step, repeated) or self._reduced(step)
            if (free := free - self._cost(form)) < 0:
                break
        log = int(self._free * tuning.STEP_LINES_SHARE) if free < 0 else 0
        spare = int((self._free - log) * tuning.WHOLE_STEPS_SHARE) if free < 0 else free
        largest = spare // 2
        for step, form in reduced.items():
            lean = self._steps.reduced(step, self._bulk, self._task, results=False)
            extra = self._cost(lean) - self._cost(form)
            is_wanted = extra <= max(largest, spare * (step == self._end - 2)) and form[-1].cut != "masked"
            if is_wanted and extra <= spare and self._keep(step, lean, self._free - log):
                spare -= extra
            elif self._keep(step, form, self._free - log):
                spare *= not is_wanted  # so that older bulk does not come and go
            else:
                break
        self._lined = self._keep_lines() if free < 0 else {}

    def _keep_lines(self) -> dict[int, str]:
        """Lines for the newest of the dropped steps. The oldest page is whole or absent, so that it seldom changes."""
        count, page = self._inputs.count, tuning.LINES_A_PAGE
        frame = sum(map(count, wording.STEPS)) + 2
        gaps = sum([step + 1 not in self._forms for step in self._forms]) - 1 + (0 not in self._forms)
        self._free -= gaps * (count(wording.omitted_steps(*[10 * self._end] * 3)) + 2)
        self._has_room_for_gaps = self._free >= 0
        self._free -= gaps * frame
        lines: dict[int, str] = {}
        anchors = []
        for step in (step for step in reversed(range(self._end - 1)) if step not in self._forms):
            if step % page == 0 and len(lines) >= page // 2:
                anchor = fitted_step(self._steps.whole(step), 2 * tuning.GIST_TOKENS, self._inputs)
                if self._keep(step, anchor, min(self._free - frame, 4 * tuning.GIST_TOKENS)):
                    self._free -= frame
                    anchors.append(step)
                    continue
            line = self._steps.line(step, self._task)
            if (tokens := count(line)) > self._free:
                start = round_up(step + 1, 2 * page) if len(lines) > 5 * page else step + 1
                for anchor_step in (anchor_step for anchor_step in anchors if anchor_step < start):
                    del self._forms[anchor_step]
                return {step: line for step, line in lines.items() if step >= start}
            lines[step], self._free = line, self._free - tokens
        return lines

    def _written(self, summary: str, recall_room: int, listing: int) -> OlderSteps:
        """A run of dropped steps is told of after the step before it. The summary and recall follow the last cut."""
        steps, forms = self._steps, dict(sorted(self._forms.items()))
        lined = [(entry, line) for step, line in self._lined.items() for entry in steps.whole(step)]
        cut = [step for step, form in forms.items() if step + 1 not in forms or any(entry.cut for entry in form)]
        last_cut = max((s for s in cut if s < self._end - 1), default=min(forms))
        first_whole = min((step for step in forms if step > last_cut), default=last_cut)
        whole_from = steps.start(first_whole) if first_whole else 0
        notes, before = dict.fromkeys(forms, ""), -1
        for step in forms:
            if step > before + 1 and self._has_room_for_gaps:
                log = self._log(range(before + 1, step))
                if before < 0:
                    place = next(n for n, entry in enumerate(forms[step]) if entry.message.role == "tool")
                    forms[step] = _changed(forms[step], place, prefixed, log)
                else:
                    notes[before] = log
            before = step
        recalled, quotes = self._recalled(forms, recall_room)
        shown = [plain_text(entry.message) for form in forms.values() for entry in form]
        known = " ".join([self._task, recalled, *notes.values(), *shown])
        left = listing + recall_room - self._meter.text(recalled) + max(self._free, 0) - 2
        listed, _ = mentions(self._inputs.loop, reversed(range(steps.start(self._end))), known, min(left, 2 * listing))
        notes[last_cut] += summary + recalled + listed
        units = (_changed(form, -1, suffixed, notes[step]) for step, form in forms.items())
        return OlderSteps([entry for unit in units for entry in unit], whole_from, lined, quotes)

    def _log(self, dropped: range) -> str:
        steps, lines = self._steps, [line for step, line in sorted(self._lined.items()) if step in dropped]
        log, unlined = [], len(dropped) - len(lines)
        if unlined:
            first, last = steps.whole(dropped[0])[0], steps.whole(dropped[unlined - 1])[-1]
            log.append(wording.omitted_steps(unlined, first.position, last.position))
        for _, same in groupby(lines, lambda line: line.partition(":")[2]):
            first_line, *others = same
            log += [first_line, wording.repeats(len(others))] if len(others) > 1 else [first_line, *others]
        return wording.section(wording.STEPS if dropped.start else wording.STEPS_BEFORE, log) if lines else log[0]

    def _recalled(self, forms: dict[int, Unit], room: int) -> tuple[str, tuple[Quote, ...]]:
        if not room:
            return "", ()
        from mosaic.compiler.history.recall import recall_in_loop  # on first use, as it needs numpy

        shown = [entry.message for form in forms.values() for entry in form]
        quotes = recall_in_loop(self._inputs, self._steps.start(self._end), shown, room)
        return (quotes.render()[0], tuple(quotes.quotes)) if quotes.quotes else ("", ())

    def _unless_repeated(self, step: int, later: dict[tuple[str, str], int]) -> Unit | None:
        """The step with only a marker for its bulky results, if later calls have asked the very same."""
        answers = list(self._steps.answers(step))
        refs = [later.get((call.name, call.arguments)) for call, _ in answers]
        self._later_calls(step, later)
        if not all(refs) or self._cost([result for _, result in answers]) <= self._bulk:
            return None
        form = self._reduced(step)
        markers = [
            result._replace(
                message=result.message.replace(content=wording.superseded_result(result.position, ref or 0)),
                cut="masked",
            )
            for (_, result), ref in zip(answers, refs, strict=True)
        ]
        small = form[: -len(markers)] + markers
        return small if self._cost(small) < self._cost(form) else None

    def _later_calls(self, step: int, later: dict[tuple[str, str], int]) -> None:
        later.update({(call.name, call.arguments): result.position for call, result in self._steps.answers(step)})

    def _reduced(self, step: int) -> Unit:
        return self._steps.reduced(step, self._bulk, self._task)

    def _keep(self, step: int, form: Unit, room: int) -> bool:
        if fits := (tokens := self._cost(form)) <= room:
            self._forms[step], self._free = form, self._free - tokens
        return fits

    def _cost(self, form: Unit) -> int:
        return cost_of(form, self._meter)


def fitted_step(step: Unit, room: int, inputs: Inputs) -> Unit:
    """The step within `room`, or else as small as it gets. Notes from the user's side stay whole."""
    notes = [entry for entry in step if entry.message.role == "user"]
    others = [entry for entry in step if entry.message.role != "user"]
    short = iter(shortened_together(others, room - cost_of(notes, inputs.meter), inputs.meter, inputs.query))
    return [entry if entry.message.role == "user" else next(short) for entry in step]


def cost_of(entries: Sequence[Entry], meter: Meter) -> int:
    """Their tokens, with the filler that a note needs after the results before it."""
    filler = meter.message(wording.NO_REPLY) if entries and entries[0].message.role == "user" else 0
    return filler + sum([meter.message(entry.message) for entry in entries])


def _changed(form: Unit, place: int, add: Callable[[Message, str], Message], text: str) -> Unit:
    changed = list(form)
    if text:
        changed[place] = form[place]._replace(message=add(form[place].message, text))
    return changed
