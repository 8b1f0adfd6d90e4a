import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, examples

pytestmark = pytest.mark.e2e


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_the_readmes_first_example_runs_from_a_wheel_and_from_git_with_no_extras(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "dagster_lakechecks", source / "dagster_lakechecks")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy the package"]):
        run(*git, *arguments, cwd=source)
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=source)
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    programs = tmp_path / "env" / "bin"
    ((code, printed),) = examples(ROOT / "README.md", "python")

    for number, package in enumerate([*tmp_path.glob("*.whl"), f"git+{source.as_uri()}"]):
        folder = tmp_path / f"project{number}"
        folder.mkdir()
        run(programs / "pip", "install", "-c", ROOT / "constraints.txt", package, cwd=folder)
        (folder / "example.py").write_text(code)
        assert run(programs / "python", "example.py", cwd=folder) == printed
        assert "passed" in run(programs / "lakechecks", "run", "--path", "lake", cwd=folder)
        assert "pandas" not in run(programs / "pip", "list", cwd=folder)
        run(programs / "pip", "uninstall", "-y", "dagster-lakechecks", cwd=folder)
    assert number == 1
