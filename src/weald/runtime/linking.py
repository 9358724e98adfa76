"""Compiling a subkernel only as far as its caller needs.

Numba optimises each function, generates its machine code, and then does both again inside every caller, so
code that is five calls deep is compiled six times. A subkernel is never called from Python, so here it is
only linked, and is optimised once, with the kernel at the top.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class LinkOnlyCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """Numba asks for it only to write into the machine code, and there is none."""
        return SimpleNamespace(set_env=lambda *_: None)
