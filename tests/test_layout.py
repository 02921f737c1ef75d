"""The rule for modules' names. import-linter holds the order of the packages."""

import ast

import tools

PACKAGE = tools.ROOT / "numba_ext"
# These cannot move or be renamed.
NAMED_BY_PICKLES = {"linking._library"}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("numba_ext."):
            module = node.module.removeprefix("numba_ext.")
            yield module
            yield from (f"{module}.{each.name}" for each in node.names)


def test_only_its_own_package_imports_a_module_or_a_name_with_an_underscore():
    trespasses = []
    # The top level holds the public names, so it imports them from wherever they are.
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py", PACKAGE / "__main__.py"}:
        home = ".".join(path.parent.relative_to(PACKAGE).parts)
        for imported in set(imported_by(path)) - NAMED_BY_PICKLES:
            package, _, name = imported.rpartition(".")
            if package and name.startswith("_") and package != home:
                trespasses.append((path.name, imported))
    assert trespasses == []
