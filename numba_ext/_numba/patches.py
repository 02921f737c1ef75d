"""Every change that this package makes to Numba's own objects: its target, trigger and reason.

The code that needs a patch applies it, and supplies the replacement. A patch then stays, since
kernels go on relying on it, and passes on whatever does not concern it. Only `JIT` is ever undone,
and the loans, which last for the import of one module.

The loan of `numpy.row_stack` is in `_boot`, which must run without this package.
"""

import contextlib
import enum
import pkgutil
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Trigger(enum.Enum):
    IMPORT = "both this package and numba.cuda are imported"
    LOWERING = "then any kernel or callee is compiled"
    NESTED_FUNCTION = "then any kernel or callee has a nested function"
    SIMULATOR = "both are imported in the simulator"
    KERNEL = "nx.jit defines a function"
    BUILD = "nx.jit, nx.compile or nx.export compiles one"
    LOAN = "our first build has numba-cuda import a module, and only until it has"
    LONG_FUNCTION = "a build of ours meets a long function"
    LIBRARY = "a Library is made, or a block routine is compiled"
    BLOCK_ROUTINE = "a call to a block routine is compiled"
    TUNING = "nx.autotune makes its first trial"
    INSTALL = "nx.install() is called"


_TEMPLATES = ("numba.cuda.typing.templates", "numba.core.typing.templates")
_SIMULATED_CUDA = "numba.cuda.simulator.kernelapi:FakeCUDAModule"
_UNSIMULATED = """all_sync any_sync ballot_sync eq_sync match_all_sync match_any_sync nanosleep
    shfl_down_sync shfl_sync shfl_up_sync shfl_xor_sync syncwarp"""


class Patch(enum.Enum):
    """The table of patches, each of which can apply and undo itself.

    A row has the modules or classes that it changes, the attributes that it sets on each, its
    trigger and its reason.
    """

    RECORD_DEVICE_FUNCTIONS = (
        "numba.cuda.dispatcher:CUDADispatcher",
        "compile_device",
        Trigger.IMPORT,
        "Numba keeps a callee's code after its globals change, so the cache must know their values",
    )
    RECORD_SUBROUTINES = (
        "numba.cuda.target:CUDATargetContext",
        "_compile_subroutine_no_cache",
        Trigger.IMPORT,
        "The same, for compile_internal",
    )
    RECORD_OVERLOADS = (
        " ".join(f"{module}:_OverloadFunctionTemplate" for module in _TEMPLATES),
        "_build_impl",
        Trigger.IMPORT,
        "The same, for what an overload's typer returned",
    )
    RECORD_INTRINSICS = (
        " ".join(f"{module}:_IntrinsicTemplate" for module in _TEMPLATES),
        "generic",
        Trigger.IMPORT,
        "The same, for what an intrinsic's typer returned",
    )
    REPAIR_BYTECODE = (
        "numba.cuda.core.interpreter:Interpreter",
        "interpret",
        Trigger.IMPORT,
        "Python copies some calls, so one barrier becomes two; and it finds nested functions",
    )
    KEEP_STORES = (
        "numba.cuda.core.ir_utils",
        "find_potential_aliases",
        Trigger.IMPORT,
        "After inlining, numba-cuda drops stores to arrays that it cannot trace to an argument",
    )
    SEPARATE_SUBROUTINES = (
        "numba.cuda.core.base:BaseContext",
        "compile_subroutine",
        Trigger.IMPORT,
        "It takes one helper for another with the same code, and ignores fastmath",
    )
    FRONT_PASSES = (
        "numba.cuda.compiler:CUDACompiler",
        "define_pipelines",
        Trigger.IMPORT,
        "Constants are folded and loops unrolled before typing, in plain kernels too",
    )
    NESTED_ARGUMENTS = (
        "numba.cuda.core.inline_closurecall",
        "_get_callee_args",
        Trigger.NESTED_FUNCTION,
        "It ignores keywords, misplaces defaults, and evaluates them again at each call",
    )
    NESTED_CODE = (
        "numba.cuda.core.inline_closurecall",
        "get_ir_of_code",
        Trigger.NESTED_FUNCTION,
        "It renames and drops assignments to nonlocal variables",
    )
    NESTED_VARIABLES = (
        "numba.cuda.core.inline_closurecall",
        "_replace_freevars",
        Trigger.NESTED_FUNCTION,
        "It binds only the reads of those",
    )
    NOTE_CASTS = (
        "numba.cuda.target:CUDATargetContext",
        "cast",
        Trigger.IMPORT,
        "Two casts of 16-bit floats are wrong, and a plain kernel may compile a callee of ours",
    )
    NOTE_ARGUMENTS = (
        "numba.cuda.lowering:Lower",
        "fold_call_args",
        Trigger.IMPORT,
        "The same, for the keys of matches and the predicates of barriers, which lose bits",
    )
    NOTE_STATEMENTS = (
        "numba.cuda.lowering:Lower",
        "lower_inst",
        Trigger.IMPORT,
        "Bounds checks and reports name lines, in callees that a plain kernel has compiled too",
    )
    NOTE_INDICES = (
        "numba.cuda.np.arrayobj",
        "fix_integer_index",
        Trigger.LOWERING,
        "The same, for the index and the extent in each subscript",
    )
    NOTE_FLAT_INDICES = (
        "numba.cuda.np.arrayobj",
        "make_array_flat_cls",
        Trigger.LOWERING,
        "The same, for array.flat",
    )
    NOTE_ATOMIC_INDICES = (
        "numba.cuda.cgutils",
        "get_item_pointer2",
        Trigger.LOWERING,
        "The same, for atomics and for loads and stores with cache hints",
    )
    SIMULATED_BLOCKS = (
        "numba.cuda.simulator.kernel",
        "BlockManager",
        Trigger.SIMULATOR,
        "numba-cuda's polls one barrier, so lanes cannot meet, and a deadlock looks like slow work",
    )
    SIMULATED_BIT_COUNTS = (
        _SIMULATED_CUDA,
        "brev clz ffs popc",
        Trigger.SIMULATOR,
        "They count the minus sign of a negative number, which a ballot can be",
    )
    SIMULATED_CUDA_NAMES = (
        "numba.cuda",
        _UNSIMULATED,
        Trigger.SIMULATOR,
        "The simulator lacks them",
    )
    SIMULATED_KERNEL_NAMES = (
        _SIMULATED_CUDA,
        _UNSIMULATED,
        Trigger.SIMULATOR,
        "The same, for the object that a running kernel sees as `cuda`",
    )
    DEVICE_RESET = (
        "numba.cuda.cudadrv.driver:Device",
        "reset",
        Trigger.KERNEL,
        "With cuda.core 1.2, the GPU is unusable after cuda.close()",
    )
    UNCHANGED_REGISTRIES = (
        "numba.cuda.target:CUDATypingContext numba.cuda.target:CUDATargetContext",
        "install_registry",
        Trigger.BUILD,
        "A first kernel installs each registry 160 times, and few have anything new",
    )
    BLAS_CHECK = (
        "numba.cuda.np.linalg",
        "ensure_blas",
        Trigger.LOAN,
        "It imports scipy.linalg, which is slow, only to set the next",
    )
    BLAS_FLAG = (
        "numba.cuda.np.arraymath",
        "_HAVE_BLAS",
        Trigger.BUILD,
        "Only np.correlate and np.convolve read it, so the check can wait for them",
    )
    LIBDEVICE_FUNCTIONS = (
        "numba.cuda.libdevicefuncs",
        "functions",
        Trigger.LOAN,
        "numba-cuda makes two classes to type each of hundreds, which few kernels name",
    )
    HALF_DECLARATIONS = (
        "numba.cuda.decorators",
        "declare_device_function",
        Trigger.BUILD,
        "numba-cuda declares hundreds of C++ functions for 16-bit floats, which few kernels call",
    )
    DEFERRED_GLOBALS = (
        "numba.cuda.target:CUDATypingContext",
        "_lookup_global",
        Trigger.BUILD,
        "What the last two put off must be declared before its type is read",
    )
    HALF_TYPES = (
        "numba.cuda.target:CUDATypingContext",
        "can_convert unify_pairs",
        Trigger.BUILD,
        "bfloat16 has no common type with other numbers, and the search for one never ends",
    )
    HALF_VALUES = (
        "numba.cuda.target:CUDATargetContext",
        "cast get_constant_generic get_getattr",
        Trigger.BUILD,
        "16-bit floats lack constants, and bfloat16 lacks some casts and attributes",
    )
    CALL_TYPES = (
        "numba.cuda.target:CUDATypingContext",
        "resolve_function_type",
        Trigger.BUILD,
        "Some builtins refuse 16-bit floats, and the warp functions and barriers take few types",
    )
    CALL_CODE = (
        "numba.cuda.target:CUDATargetContext",
        "get_function",
        Trigger.BUILD,
        "The same, for the code of those calls",
    )
    FLOAT8_TYPES = (
        "numba.cuda.target:CUDATypingContext",
        "resolve_function_type resolve_value_type unify_pairs",
        Trigger.BUILD,
        "It lacks ml_dtypes' float8, and would do arithmetic on a number that is only for storage",
    )
    FLOAT8_CODE = (
        "numba.cuda.target:CUDATargetContext",
        "cast get_constant_generic get_function",
        Trigger.BUILD,
        "The same, for its conversions, constants, and local and shared arrays",
    )
    CURRENT_DEVICE = (
        "numba.cuda.dispatcher",
        "get_current_device",
        Trigger.BUILD,
        "Compiling a callee asks the driver for a GPU, where we name an architecture",
    )
    LAUNCH_CONFIGURATION = (
        "numba.cuda.launchconfig",
        "_dispatcher",
        Trigger.BUILD,
        "Code from an extension that has asked about the launch must not be cached or exported",
    )
    LOWERING_CLASS = (
        "numba.cuda.compiler:CUDANativeLowering",
        "lowering_class",
        Trigger.BUILD,
        "numba-cuda takes no other pipeline, and debug builds lower functions their own way",
    )
    DEAD_VARIABLES = (
        "numba.cuda.core.ir_utils",
        "remove_dead",
        Trigger.BUILD,
        "After inlining, it drops variables that nothing reads, which a debugger must show",
    )
    INLINED_NAMES = (
        "numba.cuda.core.inline_closurecall",
        "_created_inlined_var_name",
        Trigger.BUILD,
        "The new name of an inlined variable does not tell its own",
    )
    CAPTURED_GLOBALS = (
        "numba.cuda.core.typeinfer:TypeInferer",
        "typeof_global",
        Trigger.BUILD,
        "It makes a captured GPU array read-only unless that has the CUDA array interface",
    )
    CAPTURED_TYPES = (
        "numba.cuda.target:CUDATypingContext",
        "resolve_value_type",
        Trigger.BUILD,
        "It can take a strided GPU array that has only that interface for a contiguous one",
    )
    CAPTURED_CONSTANTS = (
        "numba.cuda.target:CUDATargetContext",
        "get_constant_generic",
        Trigger.BUILD,
        "It takes a captured GPU array that has only DLPack for a NumPy array",
    )
    FUNCTION_LENGTH = (
        "numba.cuda.core.interpreter:Interpreter",
        "interpret",
        Trigger.BUILD,
        "It is the first to see each function and callee, and only long ones need the next patches",
    )
    LONG_BYTECODE = (
        "numba.cuda.core.byteflow:Flow",
        "run",
        Trigger.LONG_FUNCTION,
        "It searches a list of all the targets of jumps for each instruction",
    )
    LONG_GRAPHS = (
        "numba.cuda.core.controlflow:CFGraph",
        "backbone _find_back_edges _find_topo_order",
        Trigger.LONG_FUNCTION,
        "They keep a set of blocks for each block, search a list for each edge, and recurse",
    )
    LONG_LIFETIMES = (
        "numba.cuda.core.analysis",
        "compute_live_map compute_dead_maps compute_live_variables",
        Trigger.LONG_FUNCTION,
        "They copy a set of all variables for each block, or sweep all blocks to move on by one",
    )
    LONG_SSA = (
        "numba.cuda.core.ssa",
        "_run_ssa",
        Trigger.LONG_FUNCTION,
        "It rewrites the function for each variable, searches it for each use, and recurses",
    )
    LONG_PHI_LIFETIMES = (
        "numba.cuda.core.postproc:PostProcessor",
        "run",
        Trigger.LONG_FUNCTION,
        "With phis it finds every version live in every block of a loop, and nothing reads that",
    )
    LONG_PHIS = (
        "numba.cuda.core.typed_passes:PreLowerStripPhis",
        "_strip_phi_nodes",
        Trigger.LONG_FUNCTION,
        "It searches a block twice for each copy that it puts there",
    )
    LONG_SCOPES = (
        "numba.cuda.core.untyped_passes",
        "fixup_var_define_in_scope",
        Trigger.LONG_FUNCTION,
        "It looks up every variable for each block, though the blocks share a scope",
    )
    LONG_LOWERING = (
        "numba.cuda.lowering:Lower",
        "_find_singly_assigned_variable",
        Trigger.LONG_FUNCTION,
        "It reads a whole block for each variable in it",
    )
    LINK = (
        "numba.cuda.codegen:CUDACodeLibrary",
        "_link_all",
        Trigger.LIBRARY,
        "numba-cuda's linker cannot read a Library, and checks no prototypes",
    )
    FINALIZE = (
        "numba.cuda.codegen:CUDACodeLibrary",
        "finalize",
        Trigger.BLOCK_ROUTINE,
        "The next patch is given only a function, and must find its code library",
    )
    LAUNCH_BOUNDS = (
        "numba.cuda.cudadrv.nvvm",
        "set_launch_bounds",
        Trigger.BLOCK_ROUTINE,
        "It is the last step in making a plain kernel, which must get its block size and scratch",
    )
    PLAIN_LAUNCHES = (
        "numba.cuda.dispatcher:_Kernel",
        "launch",
        Trigger.TUNING,
        "A trial may launch plain kernels, whose arrays must be restored too",
    )
    JIT = (
        "numba.cuda:jit",
        "__kwdefaults__ __code__ __defaults__",
        Trigger.INSTALL,
        "Modules that have imported the function hold it, so rebinding its name would miss them",
    )

    def __init__(self, owners: str, attributes: str, trigger: Trigger, reason: str) -> None:
        self.owners, self.attributes = owners.split(), attributes.split()
        self.trigger, self.reason = trigger, reason
        self._originals: list[tuple[object, str, object]] = []

    def wrap(self, replace: Callable[[Any], Any]) -> None:
        """Set each attribute to what `replace` makes of it, unless the patch is applied already."""
        self._apply(lambda name, original: replace(original))

    def assign(self, values: Mapping[str, object]) -> None:
        """Set each attribute to the value under its name, unless the patch is applied already."""
        self._apply(lambda name, original: values[name])

    @contextlib.contextmanager
    def lent(self, values: Mapping[str, object]) -> Iterator[None]:
        """Set each attribute to the value under its name, and then put the original back."""
        self.assign(values)
        try:
            yield
        finally:
            self.undo()

    def undo(self) -> None:
        with _lock:
            while self._originals:
                setattr(*self._originals.pop())

    def _apply(self, replace: Callable[[str, Any], object]) -> None:
        with _lock:
            for owner in () if self._originals else map(pkgutil.resolve_name, self.owners):
                for name in self.attributes:
                    original = getattr(owner, name, None)
                    setattr(owner, name, replace(name, original))
                    self._originals.append((owner, name, original))


_lock = threading.RLock()
