"""Views: plain functions from a `Profile` and a `Query` to a `Table`."""

from kerasprof.views.build import build_view
from kerasprof.views.query import Query, parse_query
from kerasprof.views.table import Column, Table

__all__ = ["Column", "Query", "Table", "build_view", "parse_query"]
