# python train.py profiler=predict
defaults: [default, _self_]

windows:
  - {phase: predict}
