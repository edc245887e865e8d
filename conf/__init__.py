"""The presets, installed as `kerasprof.conf` so that Hydra finds `pkg://kerasprof.conf`."""
