"""A compiler for functions that only kernels call, which leaves all optimising to those kernels.

Numba would optimise such a function and make machine code of it, and again for each caller above
it. That takes a third of the compile time. It also makes slower code: LLVM marks a loop that it
has unrolled for an unknown count, and then leaves it rolled where a caller makes that constant.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        self._for_linking = self._final_module.clone()
        for module, linkage in (
            (self._for_linking, Linkage.linkonce_odr),
            (self._final_module, Linkage.available_externally),  # which needs no machine code
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage != Linkage.internal:
                    function.linkage = linkage

    def _get_module_for_linking(self) -> Any:
        self._ensure_finalized()
        return self._for_linking


class _LinkingCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


# These methods are private to Numba. A version without them compiles in its usual way.
_KNOWN = ("_optimize_final_module", "_get_module_for_linking", "_ensure_finalized")
COMPILER: Any = _LinkingCompiler if all(hasattr(JITCodeLibrary, m) for m in _KNOWN) else Compiler
