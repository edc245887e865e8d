"""The commands of the shell, which its help and its completion share."""

from kerasprof.views.catalog import VIEWS

COMMANDS = {
    **{name: view.summary for name, view in VIEWS.items()},
    "report": "The report that `kerasprof show` prints",
    "help": "This list; `help VIEW` for a view's columns and options",
    "quit": "Leave, as Ctrl-D does",
}
