import json
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
RECALLED = "Our booking reference is KX-4471."
PROGRESS_BAR = re.compile(r"\d+%\|.*requests/s\]")
EXPECTED = {
    "1-tour.ipynb": [
        "OwnershipError",
        "under earlier",
        "under pinned",
        "{1: 'catering.md'",
        "In the prompt, under other chats",
        "My daughter has a severe peanut allergy.",
    ],
    "2-langchain.ipynb": ["leaves Oban at 21:30", RECALLED, "delayed by forty minutes", "Notice 150"],
    "3-llamaindex.ipynb": ["costs £9.40", "leaves Oban at 21:30", RECALLED],
    "4-budget-lab.ipynb": ["Cheapest for the target of 95%: limit=", "<Replay of 115 calls", "<Comparison", "correct"],
}


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def executed(notebook, folder):
    """What the notebook prints and shows as text, when it is run in a copy of its folder."""
    shutil.copytree(FOLDER, folder, dirs_exist_ok=True)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    return "\n".join(output.get("text") or output.data["text/plain"] for output in outputs_of(notebook))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.ipynb")))
def test_a_notebook_runs_and_shows_what_it_says(name, tmp_path):
    shown = executed(nbformat.read(FOLDER / name, as_version=4), tmp_path)
    assert [words for words in EXPECTED[name] if words not in shown] == []


@pytest.mark.parametrize("name", EXPECTED)
def test_a_notebook_is_saved_with_clean_outputs(name):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    outputs = outputs_of(notebook)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert any("text/html" in output.get("data", {}) for output in outputs)
    assert not any(output.output_type == "error" for output in outputs)
    warnings = [output.text for output in outputs if output.get("name") == "stderr"]
    assert not PROGRESS_BAR.sub("", "".join(warnings)).strip()
    assert not re.search(r"[\s\"']/(?:home|Users|root|tmp|work)/|site-packages", json.dumps(outputs))


def test_the_lab_takes_a_readers_own_transcript(tmp_path):
    call = {"id": "c", "type": "function", "function": {"name": "tides", "arguments": "{}"}}
    turn = [
        {"role": "user", "content": "When is high water?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "06:10 and 18:35. " * 40, "tool_call_id": "c"},
    ]
    (tmp_path / "own.json").write_text(json.dumps([{"role": "system", "content": "Be brief. " * 50}, *turn * 4]))
    lab = nbformat.read(FOLDER / "4-budget-lab.ipynb", as_version=4)
    own = lab.cells[1].source.replace("ferry-export.json", "own.json")
    assert len(own.splitlines()) < 10
    lab.cells = [nbformat.v4.new_code_cell(re.sub(r"\{.*\}", '{"And the tide?": "18:35"}', own, flags=re.DOTALL))]
    assert "Cheapest for the target" in executed(lab, tmp_path)
    assert "data:image/png" in outputs_of(lab)[-1].data["text/html"]
