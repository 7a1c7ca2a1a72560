"""Each kind of machine, with all that is particular to it."""
