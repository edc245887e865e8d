"""Views: plain functions from a `Profile` and a `Query` to a `Table`."""

from kerasprof.views.build import build_view
from kerasprof.views.parse import parse_query
from kerasprof.views.parts.query import Query

__all__ = ["Query", "build_view", "parse_query"]
