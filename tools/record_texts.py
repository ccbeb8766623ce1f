#!/usr/bin/env python3
"""Record what sentence-transformers and transformers answer to text, for tests/text.

Run it with `tools/venv tasks env PYTHONPATH=tools:tests python tools/record_texts.py`. tiny.tar.xz has a
folder for each case: a random `model` as the libraries saved it, and about.json with its task, questions and
answers. minilm.json.xz has the same for all-MiniLM-L6-v2, without the model.
"""

import io
import json
import lzma
import shutil
import string
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentencepiece import sentencepiece_model_pb2
from tokenizers import ByteLevelBPETokenizer

from support import texts
from support.text_questions import HUGE, ORDINARY, question, usual_questions
from text_reference import answers

RECORDINGS = Path(__file__).parent.parent / "tests/text"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FAMILIES = ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"]
POOLINGS = ["mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
WIDTH = 12
# Odd, so that two long texts cannot share it evenly once RoBERTa's four special tokens are in.
MAX_TOKENS = 41
CORPUS = [
    text for name, text in ORDINARY.items() if name in ("plain", "names", "accented", "cjk", "over-long")
]
HEADS = {
    "text-ranking": ("ForSequenceClassification", ["LABEL_0"]),
    "text-classification": ("ForSequenceClassification", ["bad", "fair", "good"]),
    "token-classification": (
        "ForTokenClassification",
        ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "DATE", "E-ORG"],
    ),
}


def word_pieces(special: list[str]) -> dict[str, int]:
    letters = [*string.ascii_letters, *string.digits, *"éèü"]
    words = [
        "the",
        "The",
        "in",
        "and",
        "Ada",
        "ada",
        "paris",
        "query",
        "##ing",
        "##er",
        "##no",
        *"東京日本.,:!'",
    ]
    tokens = [*special, *words, *letters, *(f"##{letter}" for letter in letters)]
    return {token: number for number, token in enumerate(tokens)}


def byte_pairs() -> dict[str, Any]:
    trainee = ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainee.train_from_iterator(CORPUS, vocab_size=320, special_tokens=special, show_progress=False)
    model = json.loads(trainee.to_str())["model"]
    return {"vocab": model["vocab"], "merges": list(map(tuple, model["merges"]))}


def unigrams() -> dict[str, Any]:
    """The usual table of normalising rules is 240 KB, so this has a few of each kind."""
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("FF21\t41\nFB01\t66 69\n65 301\tE9\nA0\t20\n200B\t20\n7\t\n")
        rules.flush()
        options = {
            "vocab_size": 130,
            "hard_vocab_limit": False,
            "max_sentence_length": 10_000,
            "minloglevel": 2,
        }
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=(saved := io.BytesIO()),
            normalization_rule_tsv=rules.name,
            **options,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(saved.getvalue())
    special = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>"]]
    vocabulary = [*special, *((piece.piece, piece.score) for piece in model.pieces[3:]), ("<mask>", 0.0)]
    return {"vocab": vocabulary, "_spm_precompiled_charsmap": model.normalizer_spec.precompiled_charsmap}


def vocabulary(family: str) -> dict[str, Any]:
    if family == "Roberta":
        return byte_pairs()
    if family == "XLMRoberta":
        return unigrams()
    if family == "MPNet":
        return {"vocab": word_pieces(["<s>", "<pad>", "</s>", "[UNK]", "<mask>"])}
    return {"vocab": word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])}


@dataclass
class Case:
    name: str
    family: str = "Bert"
    task: str = "text-embedding"
    tokenizer: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    # The modules after the transformer. A ranker without them uses the transformer's own head.
    modules: Callable[[], list[Any]] | None = None
    sentence_model: dict[str, Any] = field(default_factory=dict)
    # Changes the saved files, which the libraries then load again to answer.
    edit: Callable[[Path], None] = lambda _: None
    more_questions: list[dict[str, Any]] = field(default_factory=list)


def pooled(mode: str | list[str], **options: Any) -> Callable[[], list[Any]]:
    return lambda: [modules.Pooling(WIDTH, mode, **options)]


def normalized() -> list[Any]:
    return [modules.Pooling(WIDTH, "mean"), modules.Normalize()]


def many_layers() -> list[Any]:
    kinds = [torch.nn.Identity, torch.nn.ReLU, torch.nn.GELU, torch.nn.Sigmoid, torch.nn.SiLU]
    return [
        modules.Pooling(WIDTH, ["cls", "mean"]),
        modules.Dense(2 * WIDTH, 10),
        modules.Normalize(),
        modules.Dropout(),
        *(modules.Dense(10, 10, activation_function=kind(), use_residual=True) for kind in kinds),
        modules.LayerNorm(10),
        modules.Dense(10, 9, bias=False, use_residual=True),
        modules.Normalize(),
    ]


def scoring_layers() -> list[Any]:
    last = modules.Dense(WIDTH, 1, activation_function=None, module_output_name="scores")
    return [modules.Pooling(WIDTH, "cls"), modules.Dense(WIDTH, WIDTH), modules.LayerNorm(WIDTH), last]


def edit_json(file: Path, **changes: Any) -> None:
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def old_layout(folder: Path) -> None:
    """As sentence-transformers 2 saved it, with the limits that the tokenizer was last used with."""
    (folder / "modules.json").write_text(json.dumps(texts.modules("Pooling", "Normalize")))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 24, "do_lower_case": true}')
    flags = {f"pooling_mode_{mode}": True for mode in ["mean_tokens", "max_tokens", "cls_token"]}
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": WIDTH} | flags))
    (folder / "config_sentence_transformers.json").unlink()
    shutil.rmtree(folder / "2_Normalize", ignore_errors=True)
    padding = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    truncation = {"max_length": 8, "strategy": "LongestFirst", "stride": 0}
    edit_json(folder / "tokenizer.json", truncation=truncation, padding=padding | {"strategy": {"Fixed": 8}})


def only_vocabulary(config: dict[str, Any]) -> Callable[[Path], None]:
    def edit(folder: Path) -> None:
        tokens = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
        (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in sorted(tokens, key=tokens.get)))
        (folder / "added_tokens.json").write_text(json.dumps({"lovely": len(tokens)}))
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        (folder / "tokenizer.json").unlink()

    return edit


def tokenizer_config(**changes: Any) -> Callable[[Path], None]:
    return lambda folder: edit_json(folder / "tokenizer_config.json", **changes)


def spaces_as_in_old_exports(folder: Path) -> None:
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    edit_json(folder / "tokenizer.json", pre_tokenizer=spaces)


def cases() -> Iterator[Case]:
    for family, mode in zip(FAMILIES, POOLINGS, strict=False):
        huge = [question(HUGE)] if family in ("Bert", "Roberta", "XLMRoberta") else []
        yield Case(f"{family}-{mode}", family, modules=pooled(mode), more_questions=huge)
        yield Case(f"{family}-ranking", family, "text-ranking")
        yield Case(f"{family}-classification", family, "text-classification")
        spans = [question(["huge space", "huge control", "huge unknown"], ignore_labels=[])] if huge else []
        yield Case(f"{family}-entities", family, "token-classification", more_questions=spans)
    yield Case("Bert-lasttoken", modules=pooled("lasttoken"))
    prompts = {"prompts": {"query": "query: ", "topic": "The topic is "}, "default_prompt_name": "topic"}
    named = [question(prompt_name="query"), question(prompt_name="document")]
    yield Case("prompts", modules=normalized, sentence_model=prompts, more_questions=named)
    for family in "Bert", "Roberta":
        without = pooled(POOLINGS, include_prompt=False)
        yield Case(
            f"{family}-unpooled-prompt", family, modules=without, sentence_model=prompts, more_questions=named
        )
    fewer = [question(dimensions=5)]
    yield Case("layers", modules=many_layers, more_questions=fewer)
    yield Case("truncate-dim", modules=normalized, sentence_model={"truncate_dim": 7}, more_questions=fewer)
    yield Case("old-layout", tokenizer={"do_lower_case": False}, modules=normalized, edit=old_layout)
    left = tokenizer_config(truncation_side="left")
    yield Case("cut-left", modules=normalized, edit=left, more_questions=[question(HUGE)])
    yield Case("cut-left-ranking", task="text-ranking", edit=left)
    yield Case("cut-left-entities", "XLMRoberta", "token-classification", edit=left)
    accents = tokenizer_config(do_lower_case=False, strip_accents=True, tokenize_chinese_chars=False)
    yield Case("config-over-tokenizer", modules=normalized, edit=accents)
    yield Case(
        "prefix-space", "Roberta", "token-classification", edit=tokenizer_config(add_prefix_space=True)
    )
    yield Case("old-spaces", "XLMRoberta", modules=normalized, edit=spaces_as_in_old_exports)
    generic = tokenizer_config(tokenizer_class="PreTrainedTokenizerFast")
    yield Case("generic-tokenizer", task="text-ranking", edit=generic)
    cased = only_vocabulary({"do_lower_case": False, "max_len": MAX_TOKENS})
    yield Case("vocabulary-cased", task="token-classification", edit=cased)
    uncased = only_vocabulary({"model_max_length": MAX_TOKENS})
    yield Case("vocabulary-ranking", task="text-ranking", edit=uncased)
    yield Case("vocabulary-mpnet", "MPNet", "text-ranking", edit=uncased)
    yield Case("ranking-modules", task="text-ranking", modules=scoring_layers, sentence_model=prompts)
    functions = [question(function_to_apply=function) for function in ["softmax", "none"]]
    several = {"problem_type": "multi_label_classification"}
    yield Case("multi-label", task="text-classification", config=several, more_questions=functions)
    yield Case(
        "regression", task="text-classification", config={"problem_type": "regression", "num_labels": 1}
    )
    yield Case("one-label", task="text-classification", config={"num_labels": 1})
    yield Case("unnamed-labels", task="text-classification", config={"num_labels": 2})


def randomize(model: Any) -> None:
    """The libraries' own start is too even to show a mistake. Few distinct values compress well."""
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight.copy_(torch.randint(-7, 8, weight.shape) / 9)


def save_transformer(case: Case, folder: Path) -> None:
    options = vocabulary(case.family) | {"model_max_length": MAX_TOKENS} | case.tokenizer
    tokenizer = getattr(transformers, f"{case.family}Tokenizer")(**options)
    tokenizer.save_pretrained(folder)
    head, labels = ("Model", []) if case.modules else HEADS[case.task]
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 3}
    sizes |= {"hidden_dim" if case.family == "DistilBert" else "intermediate_size": 10}
    sizes |= {"vocab_size": len(tokenizer) + 1, "max_position_embeddings": MAX_TOKENS + 2}
    model_class = getattr(transformers, case.family + head)
    named = {"id2label": dict(enumerate(labels))} if labels and "num_labels" not in case.config else {}
    model = model_class(model_class.config_class(**sizes, **named, **case.config))
    randomize(model)
    model.save_pretrained(folder)


def save(case: Case, folder: Path) -> None:
    if case.modules is None:
        save_transformer(case, folder)
    else:
        with tempfile.TemporaryDirectory() as bare:
            save_transformer(case, Path(bare))
            library = CrossEncoder if case.task == "text-ranking" else SentenceTransformer
            model = library(modules=[modules.Transformer(bare), *case.modules()], **case.sentence_model)
            randomize(model)
            model.save(str(folder), create_model_card=False)
    case.edit(folder)


def about(model: Path | str, task: str, questions: list[dict[str, Any]]) -> bytes:
    exact = json.dumps({"task": task, "questions": questions, "answers": answers(model, task, questions)})
    return json.dumps(json.loads(exact, parse_float=lambda number: float(f"{float(number):.5g}"))).encode()


def files(case: Case) -> Iterator[tuple[str, bytes]]:
    with tempfile.TemporaryDirectory() as name:
        save(case, folder := Path(name))
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            yield f"model/{file.relative_to(folder)}", file.read_bytes()
        yield "about.json", about(folder, case.task, usual_questions(case.task) + case.more_questions)


def main() -> None:
    transformers.logging.disable_progress_bar()
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz", preset=9) as archive:
        for case in cases():
            print(case.name, flush=True)
            for name, content in files(case):
                member = tarfile.TarInfo(f"{case.name}/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    (RECORDINGS / "tiny.tar.xz").write_bytes(packed.getvalue())
    questions = [question(), question(HUGE), question(["plain"], dimensions=64)]
    (RECORDINGS / "minilm.json.xz").write_bytes(lzma.compress(about(MINILM, "text-embedding", questions)))


if __name__ == "__main__":
    main()
