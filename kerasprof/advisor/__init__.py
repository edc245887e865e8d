"""What should I change? Each rule is a small function of a `Profile`."""

from kerasprof.advisor import device_rules, model_rules, run_rules
from kerasprof.advisor.registry import advise, register_rule

__all__ = ["advise", "device_rules", "model_rules", "register_rule", "run_rules"]
