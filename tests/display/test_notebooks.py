import ast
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
    "4-budget-lab.ipynb": ["saves $", "Too little to tell", "<Replay of", "<Retrieval", "correct"],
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


def test_the_lab_goes_from_a_trace_to_a_limit_in_five_statements(monkeypatch):
    *statements, last = ast.parse(nbformat.read(FOLDER / "4-budget-lab.ipynb", as_version=4).cells[1].source).body
    assert len(statements) < 5
    monkeypatch.chdir(FOLDER)
    names = {}
    exec(ast.unparse(ast.Module(statements, [])), names)
    result = eval(ast.unparse(last), names)
    assert result.best["saved"] > 0.1
    assert re.match(rf"limit={result.best['limit']} saves \$.*\nToday, as recorded.*\n.*Its risk", str(result))
