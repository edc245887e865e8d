"""Sentences on a language model's `generate`."""

from kerasprof.records.profile import ProfileRecord
from kerasprof.tables.units import duration, exact, format_value, size


def generation_lines(profile: ProfileRecord) -> list[str]:
    if (found := profile.generation) is None:
        return []

    def source(name: str) -> str:
        return "cold" if profile.cold else "untraced" if name in found.untraced else "traced"

    extras = [f"tokenizer {duration(found.tokenizer_ms)}"] * (found.tokenizer_ms is not None)
    return [
        f"Generation: {format_value(found.tokens_per_second, 'number')} tokens/s "
        f"({source('tokens_per_second')}); first token after {duration(found.first_token_ms)} "
        f"({source('first_token_ms')}), then {duration(found.token_ms)} for each ({source('token_ms')})",
        f"Per call: {exact(found.prompt_tokens)} prompt tokens, {exact(found.new_tokens)} new; "
        f"{', '.join([*extras, f'cache {size(found.cache_bytes)}'])}",
    ]
