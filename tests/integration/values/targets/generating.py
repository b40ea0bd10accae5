"""Loops that end when the model emits its end token, or after LENGTH tokens. Each prints how far it came."""

import torch
import transformers
from torch import nn

LENGTH, WORDS, EOS = 40, 3, 1
decoder = nn.Linear(4096, WORDS).cuda()


def logits(rows):
    return decoder(torch.ones(rows, 4096, device="cuda"))


def sample(rows):
    return torch.multinomial(logits(rows).softmax(-1), 1)[:, 0]


def all_done():
    done, tokens = torch.zeros(2, dtype=torch.bool, device="cuda"), []
    for _ in range(LENGTH):
        tokens.append(sample(2))
        done |= tokens[-1] == EOS
        if done.all():
            break
    return len(tokens)


def none_unfinished():
    unfinished, length = torch.ones(2, dtype=torch.long, device="cuda"), 0
    while length < LENGTH and unfinished.sum() > 0:
        unfinished = unfinished * sample(2).ne(EOS).long()
        length += 1
    return length


def by_item():
    tokens = []
    while len(tokens) < LENGTH:
        token = sample(1).item()
        if token in (0, EOS):
            return len(tokens)
        tokens.append(token)
    return len(tokens)


def by_tensor():
    count = 0
    for _ in range(LENGTH):
        if sample(1) == EOS:
            break
        count += int(sample(1).numel())
    return count


def by_list():
    rows, ended = [], [False, False]
    for _ in range(LENGTH):
        rows.append(sample(2).tolist())
        ended = [before or token == EOS for before, token in zip(ended, rows[-1], strict=True)]
        if all(ended):
            break
    return len(rows)


def by_gate():
    frames = []
    for _ in range(LENGTH):
        frames.append(logits(1))
        if torch.sigmoid(frames[-1][0, 0]) > 0.5:
            break
    return len(frames)


def by_computed_length():
    """Its own limit still ends it."""
    lengths, count = torch.zeros(2, dtype=torch.long, device="cuda"), 0
    for _ in range(5 * LENGTH):
        lengths += 1
        count += 1
        if ((sample(2) == EOS) | (lengths >= LENGTH)).all():
            break
    return count


def hugging_face(**options):
    sizes = {"d_model": 128, "d_ff": 128, "num_layers": 1, "num_heads": 2, "vocab_size": WORDS + 1}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, decoder_start_token_id=0)).cuda()
    prompt = torch.full((2, 4), 2, device="cuda")
    return model.eval().generate(prompt, max_length=LENGTH, **options).shape[1]


def sampling():
    return hugging_face(do_sample=True)


def beam_search():
    return hugging_face(num_beams=2)


with torch.no_grad():
    for loop in (
        all_done,
        none_unfinished,
        by_item,
        by_tensor,
        by_list,
        by_gate,
        by_computed_length,
        sampling,
        beam_search,
    ):
        print("length", loop.__name__, loop())
