"""The object file of a C export."""
