"""Released names never go away. To add one, add it to public_api.txt and docs/reference.md."""

import inspect
import re
from pathlib import Path

import pytest
import tools

import numba_ext as nx
from numba_ext._protocols import JitOptions
from numba_ext._tuning._results import Tuning
from numba_ext.cli._main import main
from numba_ext.compiler.options import Options
from numba_ext.compiler.report._hints import Hint

PINNED = Path(__file__).with_name("public_api.txt")
SPELLINGS = {
    "numba_ext.": "nx.",
    "compile().": "compiled.",
    "jit().": "kernel.",
    "(self, /, ": "(",
    "(self, ": "(",
    "(self)": "()",
    "<built-in function add>": "operator.add",
    "4294967295": "FULL_MASK",
    "'": '"',
}
EMPTY = inspect.Parameter.empty


def public_objects(module=nx):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_objects(value)
        else:
            yield f"{module.__name__}.{name}", value


def signature_of(function):
    """Without annotations, which may become more exact."""
    signature = inspect.signature(function)
    parameters = [x.replace(annotation=EMPTY) for x in signature.parameters.values()]
    return str(signature.replace(parameters=parameters, return_annotation=EMPTY))


def is_ours(kind):
    return kind.__module__.startswith("numba_ext")


def members_of(name, kind):
    """Those that this package defines, and not numba-cuda or Python."""
    found = {x for base in filter(is_ours, kind.__mro__) for x in vars(base)}
    for member in sorted(x for x in found if x == "__call__" or not x.startswith("_")):
        value = getattr(kind, member)
        is_method = inspect.isroutine(value) and callable(value)
        yield f"{name}.{member}{signature_of(value) if is_method else ''}"


def attributes_of(value):
    return ", ".join(name for name in dir(value) if not name.startswith("_"))


def names_and_signatures():
    for name, value in public_objects():
        if not isinstance(value, type):
            yield name + (signature_of(value) if callable(value) else f" = {value}")
            continue
        bases = (x for x in value.__mro__[1:-1] if x.__module__ == "numba_ext" or not is_ours(x))
        shown = [x.__name__ for x in bases if issubclass(x, BaseException | int)]
        made = signature_of(value) if inspect.isfunction(value.__init__) and not shown else ""
        yield f"class {name}{made} {' '.join(shown)}".strip()
        yield from members_of(name, value)
    compiled = nx.compile(lambda x: None, "void(int32)")
    yield from members_of("compile()", type(compiled))
    yield f"compile().parameters[0]: {', '.join(vars(compiled.parameters[0]))}"
    yield f"compile().parameters[0].fields[0]: {', '.join(vars(compiled.parameters[0].fields[0]))}"
    report = compiled.report()
    yield f"compile().report(): {attributes_of(report)}"
    yield f"compile().report().hints[0]: {', '.join(Hint._fields)}"
    yield f"compile().report().occupancy[32]: {', '.join(report.occupancy[32]._fields)}"
    yield f"autotune().report()[0]: {attributes_of(Tuning('', {}, [({}, 1.0)]))}"
    yield from members_of("jit()", type(nx.jit(lambda: None)))
    with pytest.raises(TypeError) as refusal:
        nx.jit(nonsense=True)
    yield f"jit's {str(refusal.value).partition('; the ')[2]}"


def commands(capsys):
    def usage(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    for command in re.search(r"\{(.*?)\}", usage())[1].split(","):
        words = re.findall(r"(?<![\w-])--?[a-z]+|\{.*?\}", usage(command))
        yield f"numba-ext {command} {' '.join(sorted(set(words)))}"


def variables():
    sources = "".join(path.read_text() for path in (tools.ROOT / "numba_ext").rglob("*.py"))
    return sorted(set(re.findall(r'"(NUMBA_EXT_[A-Z_]+)"', sources)))


def test_the_public_api_is_as_pinned(capsys):
    found = [*names_and_signatures(), *commands(capsys), *variables()]
    assert found == PINNED.read_text().splitlines()


def as_in_the_reference(pinned):
    """Yield what the page must have for a line of public_api.txt."""
    if pinned.startswith("numba-ext "):
        _, command, *words = pinned.replace("{", "").replace("}", "").replace(",", " ").split()
        yield from (f"`numba-ext {command}", *(f"`{x}`" if x[0] == "-" else x for x in words))
    elif pinned.startswith("jit's options are "):
        yield from (f"| `{name}` |" for name in pinned.partition(" are ")[2].split(", "))
    elif ": " in pinned:
        yield from (f"`{name}`" for name in pinned.partition(": ")[2].split(", "))
    else:
        name, signature = re.match(
            r"(?:class )?((?:\w+(?:\(\))?\.)*\w+)(\(.+\)|\(\))?", pinned
        ).groups("")
        for python, written in SPELLINGS.items():
            name, signature = (each.replace(python, written) for each in (name, signature))
        short, last = ".".join(name.split(".")[-2:]), name.rpartition(".")[2]
        is_member_of_enum = short.startswith("DwarfAddressClass.") and not signature
        yield f"`{last}`" if is_member_of_enum else f"`{short}{signature.removesuffix('()')}"


def test_the_reference_has_all_of_it():
    page = (tools.ROOT / "docs" / "reference.md").read_text()
    wanted = (x for line in PINNED.read_text().splitlines() for x in as_in_the_reference(line))
    assert [each for each in wanted if each not in page] == []


def test_editors_know_every_option():
    assert tuple(JitOptions.__annotations__) == Options._fields
