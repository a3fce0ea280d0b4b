"""The types that a user's checker sees. Under --strict, an ignore that is not needed is an error too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
from dataclasses import dataclass
from typing import Literal, assert_type

from mosaic import ContextManager, Slot, define_lens

@dataclass
class Ticket:
    seats: int

ctx = ContextManager()
ticket = ctx.define_slot("ticket", Ticket)
stops = Slot("stops", list[str])
cabin = Slot("cabin", int | None)
fare = Slot("fare", Literal["adult", "child"])
view = ctx.through(define_lens("desk", messages={"last": 1}, slots={"t": ticket, "s": stops}))

assert_type(ctx.get(ticket), Ticket | None)
assert_type(ctx.peek(stops), list[str] | None)
assert_type(view[ticket], Ticket | None)
assert_type(view[cabin], int | None)
assert_type(ctx.update(stops, lambda old: [*(old or []), "Mull"]), list[str])
ctx.set(cabin, None)
ctx.set(fare, "child")

ctx.set(ticket, "two seats")  # type: ignore
ctx.set(ticket, None)  # type: ignore
ctx.set(fare, "dog")  # type: ignore
ctx.as_("desk").set(stops, [1])  # type: ignore
ctx.begin_turn().set(cabin, "four")  # type: ignore
ctx.add_message("robot", "hi")  # type: ignore
define_lens("typo", messages={"lats": 1})  # type: ignore
"""


@pytest.mark.slow
def test_mypy_infers_slot_types_and_rejects_wrong_values(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    options = ["--strict", "--follow-imports=silent", "--cache-dir", ROOT / ".mypy_cache" / "user"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "program.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
