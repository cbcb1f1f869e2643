"""A language model and a tokenizer that need no download."""

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SHAPE = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    # An uncomputed token reads as 0, so this is the hardest end to tell from it.
    "eos_token_id": 0,
    "pad_token_id": 1,
}


def llama():
    return LlamaForCausalLM(LlamaConfig(**SHAPE))


def tokenizer():
    words = ["<end>", "<pad>", *map(str, range(2, SHAPE["vocab_size"]))]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "<pad>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<pad>")


def text(words):
    return " ".join(str(2 + at % 200) for at in range(words))
