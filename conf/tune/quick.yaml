# kerasprof tune --config quick train.py
defaults: [default, _self_]

budget: 3min
knobs: [run_eagerly, backend, jit_compile, workers, num_workers, parallel_map, prefetch, steps_per_execution]
trial_time: 1s
