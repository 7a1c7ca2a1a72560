from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_through_others():
    """The import contracts miss a circle that runs through a package's own `__init__`."""
    graph = grimp.build_graph("tilewright", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # It raises at a circle, and names its members.
    assert order.index("tilewright.ir.tensor") < order.index("tilewright.ops")
