"""The library names an option, and each front end has its own word for it."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import typer.main

import n2v
from n2v.cli.commands import app
from n2v.cli.options import as_flag

NOTICE = n2v.Notice("axes", "the axes are not named", "For a volume, give {}", "axes", "ZYX")


def test_advice_about_an_option_that_a_front_end_lacks_is_left_out():
    error = pickle.loads(pickle.dumps(n2v.InputError(NOTICE)))
    with n2v.Notice.spelt_by(lambda option, value: None):
        assert str(error) == "the axes are not named"
    assert (error.notice, str(error)) == (NOTICE, "the axes are not named. For a volume, give axes='ZYX'")


def texts_in(file):
    """Its strings, with 1 for whatever is filled in. Docstrings are left out."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    hidden = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    hidden |= {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in set(ast.walk(tree)) - hidden:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "1" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_no_message_of_the_library_names_a_flag():
    root = Path(n2v.__file__).parent
    commands = {"cli", "scripts.py"}  # ours, and those of 0.3.x
    files = [file for file in root.rglob("*.py") if not commands & set(file.relative_to(root).parts)]
    texts = [text for file in files for text in texts_in(file)]
    assert len(texts) > 1000
    assert [text for text in texts if re.search(r"(?<![\w-])--[a-z]", text)] == []


def advised_options():
    for file in Path(n2v.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            is_notice = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Notice"
            if is_notice and len(node.args) > 3 and isinstance(node.args[3], ast.Constant):
                yield node.args[3].value, file.parent.name == "federated"


def test_every_advised_option_exists_as_it_is_spelt():
    calls = (n2v.train, n2v.Denoiser.predict, n2v.Denoiser.predict_files, n2v.Denoiser.export)
    keywords = {name for call in calls for name in inspect.signature(call).parameters}
    commands = list(typer.main.get_command(app).commands.values())
    commands += [inner for command in commands for inner in getattr(command, "commands", {}).values()]
    flags = {flag for command in commands for parameter in command.params for flag in parameter.opts}
    options = set(advised_options())
    assert len(options) > 8
    for option, is_of_a_study in options:
        assert as_flag(option, None).split()[0] in flags
        keyword = str(n2v.Notice("", "", "{}", option)).removeprefix(". ").partition("=")[0]
        assert keyword in keywords or is_of_a_study  # which has only commands
