"""Has Numba compile a kernel as one unit, which takes it about half the time.

Left alone, Numba optimises every helper and makes machine code of it, once for each combination
of constant arguments, and then optimises the kernel three times. Here helpers are only translated,
and LLVM runs once, on the kernel with all of them inlined. This file holds the names from
`numba.core`: look here first when an upgrade breaks the kernels.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

_PASSES = [
    *(untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing),
    *(untyped_passes.GenericRewrites, untyped_passes.ReconstructSSA),
    *(typed_passes.NopythonTypeInference, typed_passes.PreLowerStripPhis),
    *(typed_passes.IRLegalization, typed_passes.AnnotateTypes),
    *(typed_passes.NativeLowering, typed_passes.NoPythonBackend),
]


class _KernelCode(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not (function.is_declaration or function.name.startswith("cfunc.")):
                function.linkage = "internal"  # so that it is dropped once it is inlined
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _HelperCode(_KernelCode):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.CompilerBase):
    """The `pipeline_class` of a kernel: only the passes that loops over numbers need."""

    def define_pipelines(self) -> list[PassManager]:
        state, manager = self.state, PassManager("kernel")
        if state.library is None:
            state.library = _KernelCode(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        for each in _PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]


def helper(body: Callable[..., Any], fastmath: set[str] | bool = False) -> Callable[..., Any]:
    """Let kernels call `body`, which has no closure and no keywords. It is inlined there."""

    @functools.cache
    def translated(*kinds: Any) -> Any:
        flags: Any = compiler.Flags()
        target = cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.forceinline = flags.nrt = True
        flags.error_model, flags.fastmath = "numpy", FastMathOptions(fastmath)
        code = _HelperCode(target.codegen(), body.__name__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, body, kinds, None, flags, {}, code, KernelCompiler
        )

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = translated(*signature.args)
        context.add_linking_libs([found.library])
        return context.call_internal(builder, found.fndesc, signature, values)

    class Signatures(AbstractTemplate):
        key = body

        def generic(self, kinds: Any, keywords: Any) -> Any:
            return None if keywords else translated(*kinds).signature

    infer_global(body, types.Function(Signatures))
    lower_builtin(body, types.VarArg(types.Any))(call)
    return body
