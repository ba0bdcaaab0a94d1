"""What is compiled is the function that Python loaded, whatever has happened to its file since."""

import ast
import importlib.util
import marshal
import os
import pickle
import py_compile
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

import pytest

import warpfit as wf

HELPER = "def gain(v):\n    assert v > 0\n    return sum(v * k for k in (1, 2)) + 0.0\n"
EDITS = [("1, 2", "1, 3"), ("v * k", "v + k"), (" + 0.0", ""), ("0.0", "0"), ("v > 0", "v > 9"), ("):", ")")]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a module of this text, and gives it and its file."""
    file = tmp_path / "edited.py"

    def load(text, loader=SourceFileLoader):
        if text:
            file.write_text(text)
        spec = importlib.util.spec_from_file_location("edited", file, loader=loader("edited", str(file)))
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "edited", module)
        spec.loader.exec_module(module)
        return module, file

    return load


def calling(helper):
    return wf.program(lambda v: helper(v))


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_before_the_text_was_ever_read_is_refused(load, monkeypatch, old, new):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    module, file = load(HELPER)
    before = file.stat()
    file.write_text(HELPER.replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(wf.CompileError, match=r"edited.py has changed since Python loaded gain.*reload"):
        calling(module.gain)(5)


def test_the_file_of_a_kernel_was_read_in_time(load):
    module, file = load(f"import warpfit as wf\n{HELPER}run = wf.program(lambda v: gain(v))\n")
    file.write_text("not Python any more")
    assert module.run(5) == module.gain(5)


def test_an_edit_elsewhere_may_move_the_function(load):
    module, file = load(HELPER)
    file.write_text(HELPER.replace("1, 2", "7, 8") + "\n\n" + HELPER.replace("v > 0", "v>0  # positive"))
    assert calling(module.gain)(5) == module.gain(5)


def test_a_pickle_carries_the_text_that_was_loaded(load):
    module, file = load(f"import warpfit as wf\n{HELPER}run = wf.program(lambda v: gain(v))\n")
    file.write_text(file.read_text().replace("1, 2", "10, 20"))
    del sys.modules["edited"]
    assert pickle.loads(pickle.dumps(module.run))(5) == module.gain(5)


def padded(text):
    """Other instructions with the same meaning."""
    tree = ast.parse(text)
    tree.body[0].body.insert(0, ast.copy_location(ast.parse("v").body[0], tree.body[0]))
    return tree


def test_an_import_hook_may_instrument_the_function(load):
    class Instrumenting(SourceFileLoader):
        def source_to_code(self, data, path):
            return compile(padded(data), path, "exec")

    module, _ = load(HELPER, Instrumenting)
    assert calling(module.gain)(5) == module.gain(5)


def test_bytecode_may_come_from_another_release_of_python(load):
    _, file = load(HELPER)
    with Path(py_compile.compile(file)).open("r+b") as cached:
        cached.seek(16)
        marshal.dump(compile(padded(HELPER), file, "exec"), cached)
    os.utime(cached.name, (file.stat().st_ctime + 1,) * 2)
    module, _ = load(None)
    assert calling(module.gain)(5) == module.gain(5)
