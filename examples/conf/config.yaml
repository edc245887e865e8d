defaults:
  - profiler: default   # or: quick, resnet_steps_300, evaluate, predict, null
  - _self_

model: resnet50         # or: convnet, mnist_mlp, transformer
data: synthetic         # or: cifar10, mnist (both are downloaded)
backend: null           # tensorflow, jax or torch; null leaves the choice to Keras
batch_size: 32
epochs: null            # null stops soon after the profiler's last window
steps_per_epoch: null   # null is the whole data set
jit_compile: auto
run_eagerly: false
seed: 0
