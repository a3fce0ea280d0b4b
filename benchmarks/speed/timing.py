"""Timing contenders side by side, and writing down how they compare."""

import gc
import time
from collections.abc import Mapping
from statistics import median
from types import MappingProxyType
from typing import NamedTuple

from benchmarks.speed import engine

ROUNDS = 4
SECONDS_A_ROUND = 0.08
TURNS_A_ROUND = 50


class Group(NamedTuple):
    """Mosaic's contenders and their peers, by name. `bare` is the same framework with no memory at all."""

    ours: dict
    peers: dict
    bare: Mapping = MappingProxyType({})


class Timings:
    """One contender's turns, in milliseconds. Its chat is made anew before it has grown by much."""

    def __init__(self, contender, chats, size, clock):
        self._clock = clock
        self._make = lambda: contender(chats.chat(size))
        self._exchange, self._lifetime, self._left = chats.exchange, max(5, size // 8), 0
        self.times = []

    def run_round(self):
        spent = 0
        for _ in range(TURNS_A_ROUND):
            if not self._left:
                if spent > 0 and self._took > SECONDS_A_ROUND / 4:  # making chats must not take most of the time
                    break
                start = self._clock()
                self._turn, self._left = self._make(), self._lifetime
                self._turn(*self._exchange())
                self._took = self._clock() - start
            texts, start = self._exchange(), self._clock()
            self._turn(*texts)
            self.times.append((self._clock() - start) * 1000)
            self._left, spent = self._left - 1, spent + self.times[-1] / 1000
            if spent > SECONDS_A_ROUND:
                break

    @property
    def median(self):
        return median(self.times)

    @property
    def slowest(self):
        """Where the slowest 1% begin; with under 100 turns, the slowest."""
        return sorted(self.times)[int(len(self.times) * 0.99)]


def measure(contenders, chats, size, clock=time.perf_counter):
    """The median and the slowest of each. They run in alternating rounds, so that noise hits all alike."""
    timings = {name: Timings(contender, chats, size, clock) for name, contender in contenders.items()}
    with engine.resources:
        gc.collect()
        for _ in range(ROUNDS):
            for timing in timings.values():
                timing.run_round()
    return {name: (timing.median, timing.slowest) for name, timing in timings.items()}


def rows_of(group, results):
    """With how many times faster ours is than the fastest peer; and in brackets, the same for what each adds."""

    def cell(name, result):
        figures = " / ".join(map(milliseconds, result[name]))
        if name not in group.ours or not group.peers:
            return figures
        ours, best = result[name][0], min(result[peer][0] for peer in group.peers)
        bare = [result[bare][0] for bare in group.bare]
        added = [f" ({(best - base) / (ours - base):.3g}×)" if ours > base else " (adds nothing)" for base in bare]
        return f"{figures} **{best / ours:.3g}×**{''.join(added)}"

    labels = {name: name for name in group.ours} | {name: f"peer: {name}" for name in group.peers}
    labels |= {name: f"no memory: {name}" for name in group.bare}
    return [[label, *(cell(name, result) for result in results)] for name, label in labels.items()]


def milliseconds(value):
    return f"{value:.2f}" if value < 10 else f"{value:.0f}"
