"""Triton."""

from __future__ import annotations

from . import Integration

INTEGRATION = Integration(opaque_kernels={"triton.compiler.compiler:CompiledKernel.__init__": "Triton's kernels"})
