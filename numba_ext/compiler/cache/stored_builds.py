"""A finished build as an entry of the store, and `Restored`, which is one read back.

An entry is JSON and machine code. Classes and callbacks are not in it: it points at those that
the running program's own kernel reaches.

It has every variant that a launch could need. One compiled later would see the values that globals
have by then.
"""

import ast
import copy
import json
import warnings
import zlib
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from numba_ext._abi import LaunchNeeds
from numba_ext._errors import Error, LinkError
from numba_ext._numba import compile_results
from numba_ext._numba.linkables import has_callbacks
from numba_ext._toolchain import user_code
from numba_ext._toolchain.store import Uncacheable
from numba_ext.compiler.assumptions import BEST, Assumptions, Variant, Writes
from numba_ext.compiler.cache.fingerprint import Fingerprint, link_digest
from numba_ext.compiler.lowered import Lowered
from numba_ext.compiler.request import Request
from numba_ext.compiler.sites import Site

if TYPE_CHECKING:
    from numba_ext.compiler.pipeline import Build

_REGISTERS_FOR_ANY_BLOCK = 64


class Restored:
    """Stands in for a `Build`, but holds no IR to build again for another architecture."""

    from_cache: ClassVar[Literal[True]] = True

    def __init__(
        self, request: Request, lowered: Lowered, facts: Any, products: list[bytes]
    ) -> None:
        self.title, self.arch, self.lowered = request.title, request.arch, lowered
        self.entry = lowered.name
        self.log: str = facts["log"]
        self.assumptions = Assumptions(*_with_tuples(facts["assumptions"]))
        self.writes = Writes(*_with_tuples(facts["writes"]))
        self._errors: dict[str, str] = facts["errors"]
        self._products = dict(zip(facts["products"], products, strict=True))
        self._modules: dict[str, list[str]] = facts["modules"]

    def for_variant(self, wanted: Variant) -> "Restored":
        other, variant = copy.copy(self), self.assumptions.nearest_variant(wanted)
        modules = tuple(self._modules.get(variant.name, ()))
        other.lowered = self.lowered._replace(variant=variant, modules=modules)
        return other

    @property
    def cubin(self) -> bytes:
        return self._product("cubin")

    @property
    def own_ltoir(self) -> bytes:
        return self._product("own_ltoir")

    @property
    def ptx(self) -> str:
        return self._product("ptx").decode()

    @property
    def whole_program_ptx(self) -> str:
        return self._product("whole_program_ptx").decode()

    def _product(self, name: str) -> bytes:
        label = _label(self.lowered.variant, name)
        if label in self._errors:
            raise LinkError(self._errors[label])
        return self._products[label]


def _with_tuples(stored: Any) -> Any:
    return tuple(map(_with_tuples, stored)) if isinstance(stored, list) else stored


def _label(variant: Variant, product: str) -> str:
    return f"{variant.name} {product}"


def _wanted_products(build: "Build", request: Request) -> list[tuple[Variant, str]]:
    """Return what launches, `nx.compile` and the `inspect_*` methods can ask for.

    Raises what the build raises, if it cannot make a form that is to be used.
    """
    from numba_ext._binary.kernel_facts import most_registers

    needed = "own_ltoir" if request.options.device else "cubin"
    needed = "whole_program_ptx" if request.as_ptx else needed
    getattr(build, needed)
    best = build.assumptions.nearest_variant()
    variants = sorted(
        {build.assumptions.nearest_variant(x) for x in Variant if x <= Variant.GENERAL}
    )
    # A kernel that requires its block is compiled to fit that.
    may_lack_registers = best is not Variant.GENERAL and not build.lowered.needs.threads
    if may_lack_registers and (
        request.as_ptx
        or any(
            most_registers(build.for_variant(each).cubin) > _REGISTERS_FOR_ANY_BLOCK
            for each in variants
        )
    ):
        variants.append(Variant.UNOPTIMISED)
    wanted = [(each, needed) for each in variants]
    wanted += [(each, name) for each in (best, Variant.GENERAL) for name in ("cubin", "ptx")]
    return list(dict.fromkeys([*wanted, (Variant.GENERAL, "own_ltoir")]))


def make(
    build: "Build", request: Request, fingerprint: Fingerprint, files: dict[str, str]
) -> list[bytes]:
    """Return the store's entry for a build: its facts, and then each of its products.

    Raises what the build raises, if it cannot make the form that is to be used.
    """
    wanted, lowered = _wanted_products(build, request), build.lowered
    best = build.for_variant(BEST).lowered
    facts: dict[str, Any] = {
        "log": build.log,
        "files": files,
        "callbacks": [_callbacks_number(x, fingerprint) for x in lowered.link if has_callbacks(x)],
        "exceptions": [
            [code, _class_reference(kind, fingerprint), _literal(arguments), location]
            for code, (kind, arguments, location) in compile_results.exceptions_of(
                lowered.result
            ).items()
            if request.options.debug
        ],
        "name": build.entry,
        "sites": lowered.sites and [_stored_site(each, fingerprint) for each in lowered.sites],
        "needs": lowered.needs,
        "result": compile_results.describe(lowered.result),
        "assumptions": build.assumptions,
        "writes": build.writes,
        "modules": {best.variant.name: best.modules} if lowered.draft.program else {},
        "products": [_label(*each) for each in wanted],
        "errors": {},
    }
    products = []
    for variant, name in wanted:
        try:
            with warnings.catch_warnings(action="ignore"):  # They would repeat the first form's.
                product = getattr(build.for_variant(variant), name)
        except Error as error:
            product, facts["errors"][_label(variant, name)] = b"", str(error)
        products.append(product.encode() if isinstance(product, str) else product)
    return [zlib.compress(json.dumps(facts).encode(), 1), *products]


def restore(entry: list[bytes], request: Request, fingerprint: Fingerprint) -> Restored | None:
    """Return an entry's build, or None if a linked file changed or an exception class is gone."""
    facts = json.loads(zlib.decompress(entry[0]))
    if any(link_digest(path, True).hex() != digest for path, digest in facts["files"].items()):
        return None
    exceptions = {}
    for code, reference, arguments, location in facts["exceptions"]:
        if not (kind := _class_from(reference, fingerprint)):
            return None
        exceptions[code] = kind, ast.literal_eval(arguments), location and tuple(location)
    sites = facts["sites"] and [_restored_site(each, fingerprint) for each in facts["sites"]]
    if sites and None in sites:
        return None
    link = tuple(fingerprint.links[number] for number in facts["callbacks"])
    result = compile_results.restore(facts["result"], facts["name"], request.arguments, exceptions)
    needs = LaunchNeeds(*facts["needs"])
    lowered = Lowered(facts["name"], (), link, {}, facts["result"]["cooperative"], needs, result)
    lowered = lowered._replace(sites=None if sites is None else tuple(sites))
    return Restored(request, lowered, facts, entry[1:]).for_variant(request.variant)


def _stored_site(site: Site, fingerprint: Fingerprint) -> list[object]:
    place, error, arguments, *rest = site
    return [place, error and _class_reference(error, fingerprint), _literal(arguments), *rest]


def _restored_site(stored: list[Any], fingerprint: Fingerprint) -> Site | None:
    place, reference, arguments, *rest = stored
    error = None if reference is None else _class_from(reference, fingerprint)
    is_gone = error is None and reference is not None
    return None if is_gone else Site(place, error, ast.literal_eval(arguments), *rest)


def _callbacks_number(item: Any, fingerprint: Fingerprint) -> int:
    for number, link in enumerate(fingerprint.links):
        if link is item:
            return number
    raise Uncacheable(f"an extension made {item.name}, which has module callbacks")


def _class_reference(kind: Any, fingerprint: Fingerprint) -> int | str:
    reached = (number for number, each in enumerate(fingerprint.objects) if each is kind)
    # A bare `raise` has no class.
    reference = user_code.trusted_name(kind or RuntimeError) or next(reached, None)
    if reference is None:
        raise Uncacheable(f"an extension made the exception {kind!r}")
    return reference


def _class_from(reference: int | str, fingerprint: Fingerprint) -> type | None:
    if isinstance(reference, str):
        kind = user_code.find_named(reference)
    else:
        kind = fingerprint.objects[reference]
    return kind if isinstance(kind, type) and issubclass(kind, BaseException) else None


def _literal(arguments: object) -> str:
    text = repr(arguments)
    try:
        ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise Uncacheable(
            f"an exception has the arguments {text}, which are not literals"
        ) from None
    return text
