"""What each op costs by its definition. A formula sees shapes and attributes, never a layer."""

from kerasprof.analysis.flops import elementwise, products
from kerasprof.analysis.flops.registry import Cost, cost_of, has_formula, register_flops

__all__ = ["Cost", "cost_of", "elementwise", "has_formula", "products", "register_flops"]
