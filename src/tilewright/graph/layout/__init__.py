"""Every decision about the order in which a tensor's dimensions are stored. Front ends and `ops` make none.

It takes two steps. `calls` gives each node of a graph the layout that it is *defined* in, which needs no target.
`stages` and `choice` then move some stages for a target, or as `layouts=` says. They work on formulas, so that they
also serve a plain list of tensors, which never was a graph.
"""
