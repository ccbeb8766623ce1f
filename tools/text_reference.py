"""What sentence-transformers and transformers answer, in the form of modelet's outputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import pipeline

from support.text_questions import TEXTS

Answer = dict[str, list[Any]]


def token_counts(model: Any, inputs: list[Any], prompt_name: str | None) -> list[int]:
    prompt = model.prompts.get(prompt_name or model.default_prompt_name)
    return [int(count) for count in model.preprocess(inputs, prompt=prompt)["attention_mask"].sum(1)]


def embedder(folder: str) -> Callable[..., Answer]:
    model = SentenceTransformer(folder)

    def answer(texts: list[str], prompt_name: str | None = None, dimensions: int | None = None) -> Answer:
        normalizes = dimensions is not None and type(model[-1]).__name__ == "Normalize"
        options = {"prompt_name": prompt_name, "truncate_dim": dimensions, "normalize_embeddings": normalizes}
        vectors = model.encode(texts, batch_size=1, **options)
        return {"embedding": vectors.tolist(), "token_count": token_counts(model, texts, prompt_name)}

    return answer


def ranker(folder: str) -> Callable[..., Answer]:
    model = CrossEncoder(folder)

    def answer(texts: list[str], query: str, raw_scores: bool = False) -> Answer:
        pairs = [(query, text) for text in texts]
        activation = torch.nn.Identity() if raw_scores else torch.nn.Sigmoid()
        scores = model.predict(pairs, batch_size=1, activation_fn=activation)
        return {"score": scores.tolist(), "token_count": token_counts(model, pairs, None)}

    return answer


def classifier(folder: str) -> Callable[..., Answer]:
    classify = pipeline("text-classification", folder, top_k=None, truncation=True)
    labels = [label for _, label in sorted(classify.model.config.id2label.items())]

    def answer(texts: list[str], **parameters: Any) -> Answer:
        best_first = classify(texts, **parameters)
        scores = [{entry["label"]: entry["score"] for entry in row} for row in best_first]
        in_order = [[row[label] for label in labels] for row in scores]
        return {"scores": in_order, "label": [row[0]["label"] for row in best_first]}

    return answer


def tagger(folder: str) -> Callable[..., Answer]:
    tag = pipeline("token-classification", folder, aggregation_strategy="simple")

    def answer(texts: list[str], **parameters: Any) -> Answer:
        found = tag(texts, **parameters)
        return {"entities": [[entity | {"score": float(entity["score"])} for entity in row] for row in found]}

    return answer


LOADERS = {
    "text-embedding": embedder,
    "text-ranking": ranker,
    "text-classification": classifier,
    "token-classification": tagger,
}


def answers(folder: Path | str, task: str, questions: list[dict[str, Any]]) -> list[Answer]:
    answer = LOADERS[task](str(folder))
    return [
        answer(
            [TEXTS[name] for name in question["texts"]],
            **({"query": TEXTS[question["query"]]} if question["query"] else {}),
            **question["parameters"],
        )
        for question in questions
    ]
