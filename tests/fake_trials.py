"""A `Runner` for a made-up script, whose step is a function of its settings, on a fake clock."""

import dataclasses
from pathlib import Path

import numpy as np

from kerasprof.settings.situation import Situation
from kerasprof.trial_files import Attempt, Evidence, Jobs, Tick
from kerasprof.trials.command import Command
from kerasprof.trials.run import Ending, Run
from kerasprof.trials.timing import Timing
from kerasprof.tuning.answer import Tuning
from kerasprof.tuning.bench import Bench
from kerasprof.tuning.config import load_tune_config
from kerasprof.tuning.session import TuneSession

RUN_SECONDS = 10


class FakeRunner:
    scratch = Path()

    def __init__(self, step_ms, budget=600, start=None, outputs=None, profile=None, **situation):
        """`step_ms` may also give an `Ending`, or raise as Ctrl-C does."""
        self.step_ms, self.budget, self.profile = step_ms, budget, profile
        self.start, self.outputs = start or (lambda s: 5), outputs or (lambda s: 1.0)
        plain = {"loader": {"source": "arrays"}, "batch_size": 32, "array_batch_size": 32}
        self.situation = Situation(**plain | {"epoch_batches": 1000, "epochs": 10} | situation)
        self.seconds_used, self.orders = 0, []

    @property
    def seconds_left(self):
        return self.budget - self.seconds_used

    def first_run(self, command, order, jobs):
        return dataclasses.replace(self.run(command, order, jobs), profile=self.profile)

    def run(self, command, order, jobs=lambda run: Jobs(), rival_ms=None, reserve_seconds=0):
        if self.seconds_left - reserve_seconds < RUN_SECONDS:
            self.seconds_used = self.budget - reserve_seconds
            return Run(Ending.OVER_BUDGET)
        self.seconds_used += RUN_SECONDS
        self.orders.append(order)
        settings = order.settings | ({"experiment": order.experiment} if order.experiment else {})
        if isinstance(step := self.step_ms(settings), Ending):
            return Run(step, "failed with exit code 1", ["Traceback (", "ValueError: no"])
        known = {k: v for k, v in settings.items() if hasattr(self.situation, k)}
        if known.get("backend") == "jax":
            known.setdefault("jit_compile", not self.situation.jit_blockers)
        run = Run(Ending.DONE, situation=dataclasses.replace(self.situation, **known))
        run.timing = Timing(step, 1.5, self.start(settings), 0, True, False)
        run.ticks, run.timed_after_seconds = [Tick(1, self.start(settings) - 4)], RUN_SECONDS
        if jobs(run).start_file:
            attempt = Attempt(
                [np.full(3, self.outputs(settings))], [1.0], {(0, "w"): np.ones((2, 2))}
            )
            run.evidence = Evidence([attempt, attempt], {})
        return run


def tuned(runner, **options):
    config = load_tune_config(budget=runner.budget, **options)
    tuning = Tuning("train.py", "fit:1", str(config.allow), logdir="out")
    session = TuneSession(Bench(runner, Command(["train.py"]), config), tuning, lambda text: None)
    try:
        session.run()
    except KeyboardInterrupt:
        tuning.was_interrupted = True
    session.conclude()
    return tuning
