"""From a preset, a YAML file, a mapping or keywords to one checked `Config`."""
