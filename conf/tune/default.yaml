# kerasprof tune train.py
# Every key is listed. A flag of the same name wins over it.

budget: 10min
allow: rounding
call: fit
# null for all, a list of names, or names with the values to try: {threads: [2, 4], backend: null}
knobs: null
experiments: []
# For how long a trial times warm steps, at least.
trial_time: 1.5s
# null is a minute, or five times what the baseline's trial took if that is more.
time_limit: null
# null is nine tenths of the memory that is free.
memory_limit: null
logdir: null
# Let trials use the network, as a script must that reads its data from there.
network: false
# Run trials with no sandbox, where the system has none.
unprotected: false
