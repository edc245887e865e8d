# kerasprof tune --config thorough train.py
defaults: [default, _self_]

budget: 1h
experiments: [cached_batch, no_metrics]
trial_time: 6s
time_limit: 10min
