"""The passes between plain loop IR and LLVM."""
