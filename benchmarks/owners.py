"""How much op time has a known owner, and are whole models' FLOPs the same in every mode?

python benchmarks/owners.py [MODEL ...]
"""

import sys

from models import MODES, QUIET, build

from kerasprof import KerasProfiler


def main(names=("resnet50", "transformer", "conv_lstm")):
    print(
        f"{'model':12} {'mode':6} {'coverage':>8} {'inferred':>8} {'FLOPs per sample':>28}  "
        "convolutions with all passes"
    )
    for name in names:
        for mode in MODES:
            model, data = build(name, mode)
            profiler = KerasProfiler(steps=(3, 4), peaks=False, **QUIET)
            model.fit(**data(4), callbacks=[profiler])
            p = profiler.profile
            convolutions = [row for row in p.layers if row.type == "Conv2D"]
            whole = sum(
                bool(row.forward_ms and row.backward_ms and row.optimizer_ms)
                for row in convolutions
            )
            flops = f"{p.forward_flops // p.batch_size:,} + {p.backward_flops // p.batch_size:,}"
            print(
                f"{name:12} {mode:6} {p.coverage:8.3f} {p.inferred:8.3f} {flops:>28}  {whole} "
                f"of {len(convolutions)}",
                *p.uncounted_ops,
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else main()
