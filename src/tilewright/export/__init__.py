"""Kernels for C programs: an object file and a header, which need only libc, libm and pthreads."""

from tilewright.export.files import ExportedFiles, export_c

__all__ = ["ExportedFiles", "export_c"]
