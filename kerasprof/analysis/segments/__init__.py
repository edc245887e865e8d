"""From one run of a tracer to its events and to the programs that ran. One module for each backend."""
