# python train.py profiler=resnet_steps_300
defaults: [default, _self_]

windows:
  - {phase: train, steps: 300-301}
views:
  - {view: layers, order_by: time, top: 20}
  - {view: ops, top: 10}
