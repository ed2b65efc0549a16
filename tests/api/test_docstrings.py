"""Every public name has a docstring. What the manual has users call has a full one, and its examples run."""

import doctest
import inspect
import json
import pkgutil
import re
import sys

import numpy as np
import pytest
from support import DATA, ignoring, need

import n2v

RELEASED = json.loads((DATA / "release_1/interface.json").read_text())["names"]
# Of the 0.3.x API, these are what docs/migrating.md shows.
SHOWN_OF_THE_OLD_API = {
    "n2v.models:N2V",
    "n2v.models:N2V.train",
    "n2v.models:N2V.predict",
    "n2v.models:N2V.export_TF",
    "n2v.models:N2VConfig",
    "n2v.internals.N2V_DataGenerator:N2V_DataGenerator",
    "n2v.internals.N2V_DataGenerator:N2V_DataGenerator.load_imgs_from_directory",
    "n2v.internals.N2V_DataGenerator:N2V_DataGenerator.generate_patches_from_list",
}


def members(cls):
    """The public methods and properties that ``cls`` has from n2v's own classes."""
    ours = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "n2v"]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    return sorted(name for name in names if is_member(inspect.getattr_static(cls, name)))


def is_member(value):
    return isinstance(value, property) or inspect.isroutine(value)  # which includes cached properties


def public_names():
    """Each public function, class, method and property once, under the first path that leads to it."""
    paths = [f"n2v:{name}" for name in n2v.__all__] + list(RELEASED)
    found = {}
    for path in paths:
        if "." in path.partition(":")[2]:  # a member is found through its class
            continue
        value = pkgutil.resolve_name(path)
        if not callable(value) or value in found.values():
            continue
        found[path] = value
        if inspect.isclass(value):
            found |= {f"{path}.{name}": getattr(value, name) for name in members(value)}
    return found


PUBLIC = public_names()


def overrides_keras(path):
    module, _, name = path.partition(":")
    owner, _, method = name.partition(".")
    if not method:
        return False
    bases = pkgutil.resolve_name(f"{module}:{owner}").__mro__
    return any(method in vars(base) for base in bases if base.__module__.startswith("keras"))


def needs_sections(path):
    if path.startswith(("n2v.models", "n2v.internals", "n2v.utils")):
        return path in SHOWN_OF_THE_OLD_API
    value = PUBLIC[path]
    is_exception = inspect.isclass(value) and issubclass(value, BaseException)
    return callable(value) and not is_exception and not overrides_keras(path)


def docstring(path):
    """Its own, since an inherited one describes something else."""
    return inspect.cleandoc(PUBLIC[path].__doc__ or "")


def sections(text):
    """The numpydoc sections of ``text``, by their titles."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def described(section):
    """The names in a section's entries that have a description: a line ``a, b : type``, then an indented one."""
    entries = re.findall(r"^(\S[^:\n]*)(?::.*)?\n +\S", section, flags=re.MULTILINE)
    return {name.strip(" *\\") for entry in entries for name in entry.split(",")}


def parameters(value):
    # Keras gives its classes a __new__ that takes anything, which would hide their signature.
    has_constructor = inspect.isclass(value) and inspect.isfunction(value.__init__)
    names = inspect.signature(value.__init__ if has_constructor else value).parameters
    return {name for name in names if name != "self" and not name.startswith("_")}


def test_the_parser_finds_only_parameters_with_a_description():
    text = "Summary.\n\nParameters\n----------\na, b : int\n    Two.\nbare : int\n**rest\n    More: text.\n"
    assert described(sections(text)["Parameters"]) == {"a", "b", "rest"}


def test_methods_properties_and_old_paths_are_found():
    expected = {"n2v:Denoiser.predict", "n2v:Image.shape", "n2v.cli:main", *SHOWN_OF_THE_OLD_API}
    assert expected <= PUBLIC.keys()


@pytest.mark.parametrize("path", PUBLIC)
def test_the_docstring_is_complete(path):
    assert docstring(path)
    if not needs_sections(path):
        return
    found = sections(docstring(path))
    assert ">>>" in found.get("Examples", ""), "there is no example"
    expected = parameters(PUBLIC[path])
    main = described(found.get("Parameters", ""))
    other = described(found.get("Other Parameters", ""))
    assert expected - main - other == set(), "these parameters are not described"
    assert main - expected == set(), "these are described, but are no parameters"


@pytest.fixture
def like_a_new_session(tmp_path, monkeypatch):
    """An empty folder. What an example does to ``sys.argv`` and to ``np.random`` is undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["python"])
    state = np.random.get_state()
    np.random.seed(0)
    yield
    np.random.set_state(state)


@pytest.mark.thorough
@ignoring("the export does not")
@pytest.mark.usefixtures("like_a_new_session")
@pytest.mark.parametrize("path", [path for path in PUBLIC if ">>>" in docstring(path)])
def test_the_examples_run(path):
    if path.endswith((".export", ".export_TF")):
        need("onnx", "onnxruntime", "bioimageio.spec")
    examples = doctest.DocTestParser().get_doctest(docstring(path), {"__name__": "__main__"}, path, None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    result = runner.run(examples, out=report.append)
    assert result.failed == 0, "".join(report)
