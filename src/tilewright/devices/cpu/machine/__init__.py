"""What this machine's CPU is and offers, and LLVM's view of it."""
