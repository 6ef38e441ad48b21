"""Models of a real architecture with two small layers of random weights."""

from systemone.config.catalog import load_catalog
from systemone.engines.checkpoint import locate

SHAPE = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 8192,
    # Large enough for a wrong position or mask to show in the answers.
    "initializer_range": 0.2,
}


def real_tokenizer(**options):
    from transformers import AutoTokenizer

    folder = locate(load_catalog().find("smollm2-135m").source)
    return AutoTokenizer.from_pretrained(folder, **options)


def save_tiny(folder, architecture, **options):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = real_tokenizer()
    config = AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **SHAPE | options)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
