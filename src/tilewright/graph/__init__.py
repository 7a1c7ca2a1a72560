"""The operator graph, which lies between front ends and formulas."""
