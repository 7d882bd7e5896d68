"""Hugging Face models small enough to make from a config, and plain loops to hold runs against."""

import copy

import torch

WORDS = ["[PAD]", "[UNK]", "the", "a", "cat", "dog", "sat", "ran", "good", "bad", "very", "and"]


def save_tokenizer(folder):
    import tokenizers
    import transformers

    model = tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]")
    inner = tokenizers.Tokenizer(model)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, unk_token="[UNK]")
    fast.save_pretrained(folder)


def gpt2(kind="GPT2LMHeadModel", **keys):
    import transformers

    sizes = {"vocab_size": len(WORDS), "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
    still = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = transformers.GPT2Config(
        **sizes, **still, initializer_range=0.3, bos_token_id=1, eos_token_id=1, **keys
    )
    torch.manual_seed(0)
    return getattr(transformers, kind)(config)


def bert(kind="BertForMaskedLM", **keys):
    import transformers

    config = transformers.BertConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=16,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        initializer_range=0.3,
        **keys,
    )
    torch.manual_seed(0)
    return getattr(transformers, kind)(config)


def padded(rows, value):
    rows = [torch.as_tensor(row, dtype=torch.int64) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value)


def batch_of(tokens, labels=None, pad=0):
    """As a collator of Hugging Face's makes it. With no labels, for a language model."""
    return {
        "input_ids": padded(tokens, pad),
        "attention_mask": padded([[1] * len(row) for row in tokens], 0),
        "labels": padded(tokens, -100) if labels is None else torch.tensor(labels),
    }


def fedavg(model, batches, rounds, steps, lr):
    """Each client has one batch, of all its rows. The model is trained in place."""
    total = sum(len(batch["labels"]) for batch in batches)
    for _ in range(rounds):
        trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
        mean = {name: torch.zeros_like(each) for name, each in trained.items()}
        for batch in batches:
            own = copy.deepcopy(model).train()
            optimizer = torch.optim.SGD(own.parameters(), lr=lr)
            for _ in range(steps):
                optimizer.zero_grad()
                own(**batch).loss.backward()
                optimizer.step()
            for name in mean:
                mean[name] += own.get_parameter(name).detach() * len(batch["labels"]) / total
        for name, each in trained.items():
            each.data = mean[name]
    return model.eval()


@torch.no_grad()
def next_token_scores(model, rows):
    """The mean loss and accuracy of rows that go through the model one by one, with no padding."""
    scores = []
    for row in map(torch.tensor, rows):
        output = model(input_ids=row[None], labels=row[None])
        scores.append([output.loss, (output.logits[0, :-1].argmax(-1) == row[1:]).float().mean()])
    return torch.tensor(scores).mean(0).tolist()
