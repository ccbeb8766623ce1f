#!/usr/bin/env python3
"""Record the transformers library's answers on tiny random encoders, for tests/convert.

Run it with `tools/venv tasks python tools/record_transformers.py`. The archive has a folder for each case,
with `model` as the library saved it, about.json, and for each call a call-N.npz of in/NAME and out/NAME
arrays.
"""

import io
import json
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

RECORDING = Path(__file__).parent.parent / "tests/convert/transformers/encoders.tar.xz"
VOCABULARY = 24
COMMON = {"vocab_size": VOCABULARY, "max_position_embeddings": 16, "num_labels": 3}
BERT = COMMON | {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 10}
DISTILBERT = COMMON | {"dim": 12, "n_layers": 2, "n_heads": 3, "hidden_dim": 10}


@dataclass
class Case:
    name: str
    model_class: str
    options: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    shard_size: str = "1GB"
    longest: int = 14


CASES = [
    *(
        Case(f"{family}{kind}", f"{family}{kind}")
        for family in ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"]
        for kind in ["Model", "ForSequenceClassification", "ForTokenClassification", "ForMaskedLM"]
    ),
    Case("pretraining", "BertForPreTraining"),
    Case("one-label", "BertForSequenceClassification", {"num_labels": 1}),
    Case("two-labels", "DistilBertForSequenceClassification", {"num_labels": 2}),
    Case("f16", "BertForSequenceClassification", dtype=torch.float16),
    Case("bf16", "MPNetModel", dtype=torch.bfloat16),
    Case("sharded", "RobertaForTokenClassification", shard_size="4KB"),
    Case("gelu_new", "BertModel", {"hidden_act": "gelu_new"}),
    Case("gelu_fast", "BertModel", {"hidden_act": "gelu_fast"}),
    Case("relu", "DistilBertModel", {"activation": "relu"}),
    Case("silu", "RobertaModel", {"hidden_act": "silu"}),
    Case("epsilon", "BertModel", {"layer_norm_eps": 0.1}),
    Case("ignored-epsilon", "DistilBertModel", {"layer_norm_eps": 0.1}),
    Case("sinusoidal", "DistilBertModel", {"sinusoidal_pos_embds": True}),
    Case("padding-id", "RobertaModel", {"pad_token_id": 0, "type_vocab_size": 1}),
    Case("ignored-padding-id", "MPNetModel", {"pad_token_id": 0}),
    Case("far-apart", "MPNetModel", {"max_position_embeddings": 152}, longest=150),
]


def save(case: Case, folder: Path) -> None:
    model_class = getattr(transformers, case.model_class)
    sizes = DISTILBERT if case.model_class.startswith("DistilBert") else BERT
    model = model_class(model_class.config_class(**sizes | case.options))
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            # The library's own start is too even to show a mistake. Few distinct values compress well.
            weight.copy_(torch.randint(-7, 8, weight.shape) / 9)
    model.to(case.dtype).save_pretrained(folder, max_shard_size=case.shard_size)


def calls(case: Case, config: Any) -> Iterator[dict[str, Any]]:
    """One token, then texts of several lengths that are padded on the right, and then on the left."""
    random = np.random.default_rng(0)
    for lengths, step in [([1], 1), ([5, case.longest, 2], 1), ([4, 6], -1)]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None])[:, ::step].astype(np.int64)
        ids = np.where(mask, random.integers(0, VOCABULARY, mask.shape), config.pad_token_id)
        call = {"input_ids": ids, "attention_mask": mask}
        if hasattr(config, "type_vocab_size"):
            call["token_type_ids"] = random.integers(0, config.type_vocab_size, mask.shape)
        yield call


def record(case: Case, folder: Path) -> None:
    save(case, folder / "model")
    model = getattr(transformers, case.model_class).from_pretrained(folder / "model", dtype=torch.float32)
    has_head = case.model_class.endswith("Classification")
    (folder / "about.json").write_text(json.dumps({"has_head": has_head}))
    for number, call in enumerate(calls(case, model.config)):
        tensors = {name: torch.from_numpy(x) for name, x in call.items()}
        arrays = {f"in/{name}": x for name, x in call.items()}
        with torch.no_grad():
            arrays["out/last_hidden_state"] = model.base_model(**tensors).last_hidden_state.numpy()
            if has_head:
                arrays["out/logits"] = model(**tensors).logits.numpy()
        np.savez(folder / f"call-{number}.npz", **arrays)


def main() -> None:
    transformers.logging.disable_progress_bar()
    RECORDING.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as top, tarfile.open(RECORDING, "w:xz") as archive:
        for case in CASES:
            record(case, Path(top, case.name))
        for path in sorted(filter(Path.is_file, Path(top).rglob("*"))):
            member = tarfile.TarInfo(str(path.relative_to(top)))
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    main()
