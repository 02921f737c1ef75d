"""A kernel's build with no GPU, starting from its best variant."""

from numba_ext.compiler import builder
from numba_ext.compiler.assumptions import BEST
from numba_ext.compiler.options import Options
from numba_ext.compiler.request import Request

VECTORS = "void(f4[::1], f4[::1])"


def best_build(function, signature=VECTORS, **options):
    request = Request.create(function, signature, Options.create(options), "sm_90")
    return builder.build(request._replace(variant=BEST))
