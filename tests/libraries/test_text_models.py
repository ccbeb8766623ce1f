"""Models from the hub, held to what sentence-transformers and transformers answer on this machine."""

import pytest
from huggingface_hub import snapshot_download

import text_reference
from support import text_questions
from support.serving import Server, until
from support.text_questions import HUGE, question, usual_questions

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": "text-embedding",
    "sentence-transformers/all-mpnet-base-v2": "text-embedding",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "text-embedding",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "text-ranking",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "text-classification",
    "dslim/bert-base-NER": "token-classification",
}
NEEDED = ["*.json", "vocab.txt", "model.safetensors"]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("name", "task"), MODELS.items())
def test_answers_as_the_library_does(name, task):
    folder = snapshot_download(name, allow_patterns=NEEDED)
    questions = [*usual_questions(task), question(HUGE, "plain" if task == "text-ranking" else None)]
    answers = text_reference.answers(folder, task, questions)
    with Server(folder, f"--task={task}", "--name=m") as server:
        until(lambda: server.process.poll() is not None or server.status["serving"], "the model", timeout=600)
        pairs = zip(questions, answers, strict=True)
        worst = max(text_questions.compare(server, "m", question, expected) for question, expected in pairs)
    print(f"{name}: the worst difference is {worst:.1e}")
