"""Hugging Face models and adapters, against plain loops with peft."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from raysim import InputError
from raysim.experiment.prepare import prepare
from raysim.job.load import load_job
from tests import support
from tests.models import tiny

pytestmark = pytest.mark.xdist_group("ray")  # One process pays for importing transformers.
LOCAL = {"lr": 0.2, "steps": 2, "batch_size": "all"}
LORA = {"rank": 2, "alpha": 4}


def tokens(count, seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(2, len(tiny.WORDS), rng.integers(2, 8)).tolist() for _ in range(count)]


def text(row):
    return " ".join(tiny.WORDS[token] for token in row)


def saved_model(model, folder="base"):
    model.save_pretrained(folder)
    tiny.save_tokenizer(folder)
    return str(Path(folder).resolve())


def adapter_on(base, run, at_start=False):
    """The run's adapter as peft opens it; or to train on, with the values that it began with."""
    import peft

    model = peft.PeftModel.from_pretrained(base, run.path / "adapter", is_trainable=at_start)
    if at_start:
        start = load_file(run.path / "checkpoint" / "start.safetensors")
        assert start.keys() == {n for n, each in model.named_parameters() if each.requires_grad}
        model.load_state_dict(start, strict=False)
    return model


def assert_trained_alike(model, expected):
    for name, each in expected.named_parameters():
        np.testing.assert_allclose(
            model.get_parameter(name).data, each.data, atol=2e-5, err_msg=name
        )


@pytest.fixture
def play():
    """A job on three speakers, with each one's training passages and all the test passages."""
    spoken = {"Ann": 23, "Bo": 10, "Cy": 40}
    rng = np.random.default_rng(0)
    spoken = {name: rng.integers(2, 12, size).tolist() for name, size in spoken.items()}
    Path("play.txt").write_text("".join(f"{who}:\n{text(row)}\n\n" for who, row in spoken.items()))

    def passages(row):
        return [row[at : at + 6] for at in range(0, len(row), 6) if len(row) - at > 1]

    cuts = {name: len(row) - round(0.2 * len(row)) for name, row in spoken.items()}
    job = {
        "rounds": 2,
        "data": {"source": "text", "path": "play.txt", "context": 6},
        "model": {"pretrained": saved_model(tiny.gpt2()), "lora": LORA},
        "local": LOCAL,
        "evaluate": {"every": 1},
    }
    train = [passages(row[: cuts[name]]) for name, row in spoken.items()]
    return job, train, [p for name, row in spoken.items() for p in passages(row[cuts[name] :])]


def test_a_language_model_learns_as_in_a_plain_peft_loop(simulate, play):
    job, train, test = play
    run = simulate(job, hosts=2)
    expected = tiny.fedavg(
        adapter_on(tiny.gpt2(), run, True), [*map(tiny.batch_of, train)], 2, 2, 0.2
    )
    assert_trained_alike(adapter_on(tiny.gpt2(), run), expected)
    scores = [run.summary["test_loss"], run.summary["test_accuracy"]]
    assert scores == pytest.approx(tiny.next_token_scores(expected, test), abs=1e-5)
    assert max(w.abs().max() for n, w in expected.named_parameters() if "lora_B" in n) > 1e-2
    # Two matrices of rank 2 on a layer of 16 by 48, and nothing of the base.
    assert sum(each.size for each in support.weights(run).values()) == 2 * (16 + 48)
    assert set(run.rounds["bytes_up"]) == {3 * 4 * 2 * (16 + 48)}


def test_a_personal_adapter_loads_onto_the_base(simulate, play):
    job, _, test = play
    run = simulate(job, {"personalization": {"method": "finetune", "lr": 1.0, "save": True}})
    model = adapter_on(tiny.gpt2(), run, True)
    run.load_personal("Ann", model)
    expected = tiny.next_token_scores(model.eval(), test[:1])[0]
    assert run.clients["personal_loss"][0] == pytest.approx(expected, abs=1e-5)
    assert run.clients["test_loss"][0] != pytest.approx(expected, abs=1e-3)


def test_a_resumed_adapter_equals_one_trained_in_one_go_and_needs_its_base(simulate, play):
    job = play[0]
    whole, half = simulate(job), simulate(job, {"rounds": 1})
    support.assert_same_results(
        support.resume_on(support.in_process(), half.path, {"rounds": 2}), whole
    )
    other = tiny.gpt2()
    other.transformer.wpe.weight.data += 1
    saved_model(other)
    with pytest.raises(InputError, match="frozen weights are not those that the run began with"):
        support.resume_on(support.in_process(), half.path, {"rounds": 3})


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_classifier_on_a_table_of_texts_learns_as_in_a_plain_peft_loop(simulate, family):
    import transformers

    rows, labels = tokens(12, 1), [0, 1, 2] * 4
    frame = {
        "who": ["a"] * 5 + ["b"] * 7,
        "said": map(text, rows),
        "mood": ["xyz"[y] for y in labels],
    }
    pd.DataFrame(frame).to_csv("moods.csv", index=False)
    folder = saved_model(getattr(tiny, family)())
    data = {"source": "table", "path": "moods.csv", "test_fraction": 0.0}
    data |= {"text_column": "said", "target": "mood", "client_column": "who"}
    model = {"pretrained": folder, "lora": LORA}
    run = simulate({"rounds": 2, "data": data, "model": model, "local": LOCAL})

    def base(seed):  # What the pretrained model lacks is drawn anew, so the adapter must hold it.
        torch.manual_seed(seed)
        kind = transformers.AutoModelForSequenceClassification
        return kind.from_pretrained(folder, num_labels=3, pad_token_id=1 if family == "gpt2" else 0)

    pad = base(0).config.pad_token_id
    batches = [tiny.batch_of(rows[some], labels[some], pad) for some in (slice(5), slice(5, 12))]
    expected = tiny.fedavg(adapter_on(base(1), run, True), batches, 2, 2, 0.2)
    with torch.no_grad():
        got = adapter_on(base(2), run)(**batches[1]).logits
        np.testing.assert_allclose(got, expected(**batches[1]).logits, atol=1e-4)
    assert json.loads((run.path / "data.json").read_text())["classes"] == ["x", "y", "z"]


def test_a_dataset_on_disk_with_no_mask_is_scored_as_if_nothing_were_padded(simulate):
    import datasets

    parts = {
        name: {"input_ids": tokens(10, seed), "label": [0, 1] * 5, "user": ["u"] * 4 + ["v"] * 6}
        for seed, name in enumerate(("train", "test"))
    }
    splits = datasets.DatasetDict({k: datasets.Dataset.from_dict(v) for k, v in parts.items()})
    splits.save_to_disk("saved")
    model = tiny.gpt2("GPT2ForSequenceClassification", pad_token_id=1)
    data = {"source": "huggingface", "path": "saved", "client_column": "user"}
    run = simulate({"rounds": 1, "data": data, "local": LOCAL}, model=model)
    assert run.clients["name"].tolist() == ["u", "v"]
    model.load_state_dict(load_file(run.path / "model.safetensors"))
    losses = [
        model(input_ids=torch.tensor([row]), labels=torch.tensor([y])).loss.item()
        for row, y in zip(parts["test"]["input_ids"], parts["test"]["label"], strict=True)
    ]
    assert run.clients["test_loss"].tolist() == pytest.approx(
        [np.mean(losses[:4]), np.mean(losses[4:])], abs=1e-5
    )


@pytest.mark.parametrize("labels", [lambda row: row, lambda row: [*row[1:], -100]])
def test_labels_are_shifted_once_whether_or_not_the_data_did_it(simulate, labels):
    train, test, model = tokens(6, 0), tokens(9, 1), tiny.gpt2()
    pairs = [({"input_ids": rows}, [*map(labels, rows)]) for rows in (train, test)]
    run = simulate({"rounds": 1, "local": LOCAL}, model=model, data={"only": tuple(pairs)})
    expected = tiny.fedavg(copy.deepcopy(model), [tiny.batch_of(train)], 1, 2, 0.2)
    scores = [run.summary["test_loss"], run.summary["test_accuracy"]]
    assert scores == pytest.approx(tiny.next_token_scores(expected, test), abs=1e-4)


def test_a_loss_of_your_own_gets_the_labels_that_you_gave(simulate):
    def usual(output, y):
        return torch.nn.functional.cross_entropy(output.logits[:, :-1].mT, y[:, 1:])

    rows = np.random.default_rng(0).integers(2, 12, (9, 5))
    job, model = {"rounds": 1, "local": LOCAL}, tiny.gpt2()
    expected = tiny.fedavg(copy.deepcopy(model), [tiny.batch_of(rows)], 1, 2, 0.2)
    for x, loss in [({"input_ids": rows}, usual), (rows, None)]:
        run = simulate(job, model=model, data={"only": (x, rows, x, rows)}, loss=loss)
        scores = [run.summary["test_loss"], run.summary["test_accuracy"]]
        assert scores == pytest.approx(tiny.next_token_scores(expected, rows.tolist()), abs=1e-4)


def test_padding_that_came_with_the_rows_is_neither_learnt_nor_scored(simulate):
    rows, model = tokens(6, 0), tiny.gpt2()
    batch = tiny.batch_of(rows)
    dataset = [
        {name: batch[name][at] for name in ("input_ids", "attention_mask")} for at in range(6)
    ]
    job = {"rounds": 1, "local": LOCAL, "data": {"test_fraction": 0.0}}
    run = simulate(job, model=model, data={"only": dataset})
    expected = tiny.fedavg(copy.deepcopy(model), [batch], 1, 2, 0.2)
    model.load_state_dict(load_file(run.path / "model.safetensors"))
    assert_trained_alike(model, expected)
    careless = simulate(
        job, model=model, data={"only": [r | {"labels": r["input_ids"]} for r in dataset]}
    )
    assert any("Padding has labels" in note for note in careless.info["notes"])


def test_an_encoder_is_refused_as_a_language_model(simulate):
    Path("said.csv").write_text("said\nthe cat; a dog\na dog, very good\nthe dog sat\n")
    data = {"source": "table", "path": "said.csv", "text_column": "said", "test_fraction": 0.0}
    job = {"rounds": 1, "data": data, "segments": {"all": {"clients": 1}}}
    with pytest.raises(InputError, match="it attends to later ones"):
        simulate(job | {"model": {"pretrained": saved_model(tiny.bert())}})
    decoder = simulate(job | {"model": {"pretrained": saved_model(tiny.gpt2(), "decoder")}})
    assert decoder.clients["rows"].tolist() == [3]


def test_a_weighted_loss_of_torchs_is_given_the_logits(simulate):
    rows, labels, weight = tokens(6, 0), [0, 1] * 3, torch.tensor([1.0, 4.0])
    model, x = tiny.bert("BertForSequenceClassification"), {"input_ids": rows}
    loss = torch.nn.CrossEntropyLoss(weight)
    run = simulate({"rounds": 1}, model=model, data={"only": (x, labels, x, labels)}, loss=loss)
    model.load_state_dict(load_file(run.path / "model.safetensors"))
    expected = loss(model.eval()(**tiny.batch_of(rows, labels)).logits, torch.tensor(labels))
    assert run.summary["test_loss"] == pytest.approx(expected.item(), abs=1e-5)


def test_datasets_that_number_their_classes_differently_are_refused(plan):
    import datasets

    def of(words):
        rows = datasets.Dataset.from_dict({"x": [[1.0]] * len(words), "label": words})
        return rows.class_encode_column("label")

    one, other = of(["bad", "good"]), of(["good", "great"])
    for data in ({"a": one, "b": other}, {"a": (one, other)}, lambda client: (one, other)[client]):
        with pytest.raises(InputError, match="a label would mean two things"):
            plan({"rounds": 1, "segments": {"all": {"clients": 2}}}, data=data)


def test_an_image_column_gives_the_same_pixels_in_any_format(simulate):
    import datasets
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 3), np.uint8)
    rows = datasets.Dataset.from_dict({"image": [*map(Image.fromarray, pixels)], "y": [0, 1] * 4})
    job = {"rounds": 1, "segments": {"all": {"clients": 2}}}
    expected = simulate(job, data=(pixels.transpose(0, 3, 1, 2).astype("f") / 255, [0, 1] * 4))
    for kind in (None, "torch", "numpy"):
        support.assert_same_results(simulate(job, data=rows.with_format(kind)), expected)


def test_an_image_classifier_gets_its_pixels_as_it_was_trained_on_them(simulate):
    import transformers

    sizes = dict.fromkeys(("hidden_size", "intermediate_size", "image_size"), 8)
    config = transformers.ViTConfig(
        **sizes, patch_size=4, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.3
    )
    torch.manual_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained("vit")
    stated = {"image_mean": [0.1, 0.5, 0.9], "image_std": [0.25] * 3}
    Path("vit/preprocessor_config.json").write_text(json.dumps(stated))
    x, y = torch.rand(6, 3, 8, 8), torch.arange(6) % 3
    job = {"rounds": 1, "model": {"pretrained": "vit", "lora": LORA}, "local": LOCAL}
    run = simulate(job, data={"only": (x, y, x, y)})

    def base():
        kind = transformers.AutoModelForImageClassification
        return kind.from_pretrained("vit", num_labels=3, ignore_mismatched_sizes=True)

    batch = {"pixel_values": (x - torch.tensor([0.1, 0.5, 0.9])[:, None, None]) * 4, "labels": y}
    expected = tiny.fedavg(adapter_on(base(), run, True), [batch], 1, 2, 0.2)(**batch).loss.item()
    reopened = adapter_on(base(), run)(**batch).loss.item()
    assert [run.summary["test_loss"], reopened] == pytest.approx([expected] * 2, abs=1e-4)


def test_tags_are_not_mistaken_for_next_tokens(simulate):
    rows = tokens(8, 0)
    tags = [[token % 2 for token in row] for row in rows]
    data = {"only": ({"input_ids": rows}, tags, {"input_ids": rows}, tags)}
    job = {"rounds": 30, "model": {"pretrained": saved_model(tiny.gpt2())}, "local": LOCAL}
    with pytest.raises(InputError, match=r'model\.head: is missing.*"token-classifier"'):
        simulate(job, data=data)
    job["model"] = {"pretrained": saved_model(tiny.bert(), "bert"), "head": "token-classifier"}
    assert simulate(job, data=data).summary["test_accuracy"] == 1


def test_a_half_precision_base_keeps_its_type_and_autocast_comes_close(simulate, play):
    job = play[0] | {"rounds": 1}
    saved_model(tiny.gpt2().bfloat16().float())
    full = simulate(job)
    half = simulate(job, {"model.dtype": "bfloat16", "model.save_base": True})
    kinds = {
        ("lora" in name, w.dtype) for name, w in load_file(half.path / "model.safetensors").items()
    }
    assert kinds == {(True, torch.float32), (False, torch.bfloat16)}
    cast = simulate(job, {"model.dtype": "bfloat16", "local.autocast": "bfloat16"})
    losses = [run.summary["test_loss"] for run in (full, half, cast)]
    assert losses[1] == pytest.approx(losses[0], abs=2e-3)
    assert 1e-5 < abs(losses[2] - losses[1]) < 0.05


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model.pretrained": "./absent"}, "absent does not exist"),
        ({"model.pretrained": "."}, "cannot be loaded"),
        ({"model.lora.modules": ["nowhere"]}, r"model\.lora\.modules: .*nowhere"),
        ({"model.head": "classifier"}, "does not suit rows with a label for each position"),
        ({"data.context": 30}, "a row has 30 tokens, and the model takes 16"),
        ({"data.tokens": "words"}, r"data\.tokens: does not apply .* with a tokenizer"),
    ],
)
def test_a_wrong_key_is_named(play, changes, expected):
    with pytest.raises(InputError, match=expected):
        prepare(load_job(play[0], changes))


@pytest.mark.slow
def test_a_pretrained_model_learns_as_in_a_plain_peft_loop(on_ray):
    import transformers

    name = "distilbert/distilgpt2"
    spoken = {
        "Cook": "The soup is hot, the bread is warm, and the tide will not wait for them.",
        "Mate": "Haul the anchor and set the sails before the wind turns.",
    }
    Path("play.txt").write_text("".join(f"{who}:\n{said}\n\n" for who, said in spoken.items()))
    # The plain loop could not draw the same dropout.
    still = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, **still)
    base.save_pretrained("base")
    data = {"source": "text", "path": "play.txt", "context": 8, "test_fraction": 0.0}
    model = {"pretrained": "base", "lora": LORA}
    job = {"rounds": 2, "data": data | {"tokenizer": name}, "model": model, "local": LOCAL}
    run = on_ray(job)
    encoded = transformers.AutoTokenizer.from_pretrained(name)([*spoken.values()])["input_ids"]
    rows = [[row[at : at + 8] for at in range(0, len(row) - 1, 8)] for row in encoded]
    start = adapter_on(copy.deepcopy(base), run, True)
    expected = tiny.fedavg(start, [*map(tiny.batch_of, rows)], 2, 2, 0.2)
    assert_trained_alike(adapter_on(base, run), expected)
    assert max(w.abs().max() for n, w in expected.named_parameters() if "lora_B" in n) > 1e-3
    assert sum(file.stat().st_size for file in run.path.rglob("*")) < 2e6


@pytest.mark.slow
def test_the_bundled_job_leaves_out_the_old_phones(plan):
    run = plan("lora", {"data.path": str(support.shared_file("shakespeare")), "rounds": 100})
    told = [run.summary[key] for key in ("verdict", "worst_served", "largest_cause")]
    assert told == ["gap", "old", "deadline"]
