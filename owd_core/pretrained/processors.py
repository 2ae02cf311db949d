"""The transformers processor that is saved beside a model's weights."""

from typing import Any

from owd_core.errors import OwdError
from owd_core.pretrained import weights


def load_processor(processor_class: Any, reference: str) -> Any:
    remedy = "Save the model's processor and tokenizer in the same folder as its weights."
    try:
        processor = processor_class.from_pretrained(weights.resolve(reference), trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise OwdError(f"The processor of {reference} cannot be loaded. {remedy} {str(error)[:300]}") from error
    # Without its files a tokenizer loads all the same, and reads every word as unknown.
    tokenizer = getattr(processor, "tokenizer", None)
    if tokenizer is not None and tokenizer.vocab_size <= len(tokenizer.all_special_tokens):
        raise OwdError(f"The tokenizer of {reference} has no vocabulary. {remedy}")
    return processor
