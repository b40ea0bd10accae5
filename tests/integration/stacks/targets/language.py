"""Small language models under TRL, PEFT, bitsandbytes and `generate`. No weights are on disk."""

import sys

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig, PreTrainedTokenizerFast

WORDS = ["<pad>", "<unk>", "<s>", "</s>", *(f"w{number}" for number in range(100))]
TEXT = " ".join(WORDS[4:24])
CONFIG = LlamaConfig(
    hidden_size=256,
    intermediate_size=1024,
    num_hidden_layers=2,
    num_attention_heads=4,
    vocab_size=8192,
    pad_token_id=0,
    bos_token_id=2,
    eos_token_id=3,
    dtype="bfloat16",
)


def load(**options):
    CONFIG.save_pretrained("model")
    return AutoModelForCausalLM.from_pretrained("model", device_map={"": 0}, **options)


def trl():
    import trl
    from datasets import Dataset
    from peft import LoraConfig

    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token="</s>")
    longest = []

    def reward(completion_ids, **_):
        longest.append(max(map(len, completion_ids)))
        return [1.0] * len(completion_ids)

    def train(name, columns, rows, options, **more):
        config = getattr(trl, f"{name}Config")(
            "out", report_to="none", save_strategy="no", num_train_epochs=1, **options
        )
        trainer = getattr(trl, f"{name}Trainer")(
            model=load(),
            args=config,
            train_dataset=Dataset.from_dict({column: [TEXT] * rows for column in columns}),
            processing_class=tokenizer,
            peft_config=LoraConfig(target_modules=["q_proj"]),
            **more,
        )
        trainer.train()
        print(name, "ended at step", trainer.state.global_step)

    train("SFT", ["text"], 1600, {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 16})
    train("DPO", ["prompt", "chosen", "rejected"], 16, {})
    train("GRPO", ["prompt"], 2, {"max_completion_length": 300}, reward_funcs=reward)
    print("longest completion", max(longest))


def quantised():
    import bitsandbytes

    for name, options in {"16": None, "8": {"load_in_8bit": True}, "4": {"load_in_4bit": True}}.items():
        model = load(quantization_config=options and BitsAndBytesConfig(**options))
        model(torch.ones(1, 64, dtype=torch.long, device="cuda"))
        weight = model.model.layers[0].mlp.up_proj.weight
        print(name, "bits take", weight.numel() * weight.element_size())
    del model
    weight = torch.nn.Parameter(torch.empty(1 << 28, dtype=torch.float16, device="cuda"))
    optimizer = bitsandbytes.optim.PagedAdamW32bit([weight])
    for _ in range(3):
        weight.sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def generation():
    model, calls = load(attn_implementation="kernels-community/flash-attn2"), []
    model.register_forward_hook(lambda *_: calls.append(None))
    prompts = torch.ones(16, 8, dtype=torch.long, device="cuda")
    for name, options in {"sampling": {"do_sample": True}, "beams": {"num_beams": 3}}.items():
        torch.cuda.reset_peak_memory_stats()
        tokens = model.generate(prompts, attention_mask=prompts, max_new_tokens=100, **options)
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
        print("generated", name, *tokens.shape, peak, len(calls))
        del tokens, calls[:]


globals()[sys.argv[1]]()
