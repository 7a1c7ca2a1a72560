"""The CPU backend: explicit vector code as LLVM IR text."""
