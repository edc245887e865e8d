"""TensorBoard's entry point. It imports next to nothing, as an error here would stop TensorBoard."""

import logging
from typing import Any

from tensorboard.plugins.base_plugin import TBLoader


class Loader(TBLoader):
    """What TensorBoard imports at its start. It loads the plugin only when asked."""

    def load(self, context: Any) -> Any:
        try:
            from kerasprof.web.plugin import Plugin

            plugin = Plugin(context)
            plugin.read_ahead()
            return plugin
        except Exception as error:
            logging.getLogger("tensorboard").warning(
                "The kerasprof tab is left out: %r. Reinstall kerasprof to get it back.", error
            )
            return None
