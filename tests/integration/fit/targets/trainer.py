"""A small language model with adapters under the Hugging Face Trainer."""

import argparse
import hashlib

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed


def trainer_for(model, length, rows, metrics=None, **options):
    data = [{"input_ids": row, "labels": row} for row in torch.randint(model.config.vocab_size, (rows, length))]
    args = TrainingArguments("out", save_strategy="no", report_to="none", num_train_epochs=1, **options)
    return Trainer(model, args, train_dataset=data, eval_dataset=data, compute_metrics=metrics)


def llama(words, width, **more):
    set_seed(0)
    return LlamaForCausalLM(
        LlamaConfig(
            vocab_size=words,
            hidden_size=64,
            intermediate_size=width,
            num_hidden_layers=2,
            num_attention_heads=2,
            **more,
        )
    )


def too_large():
    model = get_peft_model(llama(4096, 8192), LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"))
    trainer_for(model, 1024, 24, per_device_train_batch_size=4).train()


def gathers_logits():
    trainer_for(llama(32_000, 64), 256, 64, lambda _: {}, per_device_eval_batch_size=2).evaluate()


def digests():
    """On the CPU. The second has BatchNorm and its own eval_accumulation_steps."""
    for name, options in {"plain": {}, "declined": {"eval_accumulation_steps": 2}}.items():
        model, digest = llama(50, 64, attention_dropout=0.2), hashlib.sha256()
        if name == "declined":
            model.model.layers[0].mlp.act_fn = torch.nn.BatchNorm1d(16)
        trainer = trainer_for(model, 16, 24, use_cpu=True, **options)
        trainer.train()
        digest.update(trainer.predict(trainer.eval_dataset).predictions.tobytes())
        for tensor in (*model.state_dict().values(), torch.get_rng_state()):
            digest.update(tensor.numpy().tobytes())
        print(f"\nRESULT {name} {digest.hexdigest()} {model.is_gradient_checkpointing}")
    trainer = trainer_for(llama(50, 64), 16, 24, use_cpu=True, learning_rate=0.01)
    loss = trainer.train().training_loss
    print(f"\nLOSS {loss} {trainer.state.global_step} {trainer.args.per_device_train_batch_size}")


parser = argparse.ArgumentParser()
parser.add_argument("scenario")
globals()[parser.parse_args().scenario]()
