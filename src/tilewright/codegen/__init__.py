"""From loop IR to machine code."""
