# python train.py profiler=default
# Five warm steps of whatever runs. Every key is listed, so Hydra can override each of them.

# One window, spelled short: `profiler.steps=10-12`. These replace `windows`.
steps: null
at: null
every: null
count: null
epoch: null
phase: null
when: null
budget: null

windows: []
views:
  - {view: layers, order_by: time, top: 15}
  - {view: ops, top: 8}
outputs:
  console: true
  tensorboard: true
  profile: true
  mlflow: false
  wandb: false
peaks: true
python: true
keep: null
logdir: null
