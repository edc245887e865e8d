# python train.py profiler=evaluate
defaults: [default, _self_]

windows:
  - {phase: evaluate}
