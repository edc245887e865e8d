"""What should I change? Each rule is a small function of a `Profile`."""

from kerasprof.advisor.registry import advise, register_rule

__all__ = ["advise", "register_rule"]
