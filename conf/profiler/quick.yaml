# python train.py profiler=quick
defaults: [default, _self_]

windows:
  - {steps: 2-4}
views:
  - {view: layers, order_by: time, top: 10}
