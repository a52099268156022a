from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions count too. The `CycleError` of a failure lists the modules."""
    graph = grimp.build_graph(
        "deephost", "deephost_adapter", "deephost_config", cache_dir=None, exclude_type_checking_imports=True
    )
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("deephost_config.root") < order.index("deephost_adapter.adapter")
