"""The texts on which modelet is compared with sentence-transformers and transformers, and the comparison."""

import numpy as np

from support import texts

PROSE = "The committee met in Geneva on Tuesday, and Ada Lovelace of the Royal Society spoke about engines. "
MEGABYTE = 1 << 20

ORDINARY = {
    "plain": "The weather is lovely today.",
    "names": "Wolfgang Schäuble met Tim Cook of Apple in São Paulo, and flew on to Berlin.",
    "empty": "",
    "blank": " \t\n ",
    "spaces": "  two  spaces\tand a tab\n\nthen lines ",
    "accented": "Crème brûlée à l'École, naïve İstanbul straße, and cafe\u0301 with a combining mark",
    "cjk": "東京は日本の首都です。北京欢迎你。 서울 Tokyo",
    "emoji": "I ❤️ Paris 🎉🎉 with Anna 👩‍👩‍👧 and Bob 🇫🇷!",
    "other scripts": "Привет, Москва! مرحبا بالعالم สวัสดีครับ नमस्ते",
    "compatibility": "\uff21\uff22 \ufb01ne ½ x² non\u00a0breaking",
    "control": "nul\0byte, zero\u200bwidth, soft\u00adhyphen, bell\a and \ufffd",
    "special tokens": "a\u00a0<mask>東 [SEP] b [MASK] c </s> d <mask> e [UNK] <unk> [PAD] <pad>",
    "long word": "see " + "pneumono" * 20 + " here",
    "over-long": "".join(f"{number}. {PROSE}" for number in range(60)),
    "over-long cjk": "東京は日本の首都です。北京欢迎你。" * 200,
    "repeated letter": "a" * 5000,
}

# In most of these, the tokens that the model reads lie on both sides of the long part.
HUGE = {
    "huge prose": PROSE * (MEGABYTE // len(PROSE)),
    "huge word": "Ada " + (PROSE.replace(" ", "").replace(",", "").replace(".", "") * 12_000) + " in Paris",
    "huge cjk": "東京は日本の首都です。" * (MEGABYTE // 33),
    "huge space": "Ada" + " " * (MEGABYTE // 2) + "in" + " \n\t" * (MEGABYTE // 6) + "Paris",
    "huge control": "Ad" + "\a" * (MEGABYTE // 2) + "a" + "\a" * 9000 + " " + "\a" * 9000 + "in Paris",
    "huge unknown": "Ada " + "𓀀𓀁" * (MEGABYTE // 8) + " in Paris",
    "huge marks": "Ada " + "e\u0301" * (MEGABYTE // 3) + " in Paris",
}
TEXTS = ORDINARY | HUGE

VECTOR_TOLERANCE = 0.001  # of the vector's length
SCORE_TOLERANCE = 0.001


def question(names=ORDINARY, query=None, **parameters) -> dict:
    """A request that names its texts, so that a recording need not hold them."""
    return {"texts": list(names), "query": query, "parameters": parameters}


def usual_questions(task) -> list[dict]:
    if task == "text-ranking":
        raw = question(query="names", raw_scores=True)
        return [*(question(query=query) for query in ["plain", "empty", "over-long"]), raw]
    if task == "token-classification":
        strategies = ["none", "first", "average", "max"]
        return [question(), *(question(aggregation_strategy=strategy) for strategy in strategies)]
    return [question()]


def ask(server, model, question) -> dict:
    query = question["query"] and TEXTS[question["query"]]
    return texts.ask(
        server, model, [TEXTS[name] for name in question["texts"]], query, **question["parameters"]
    )


def difference(output, ours, theirs) -> float:
    """How far apart two answers to one text are. All but vectors and scores must be equal."""
    if output == "embedding":
        assert len(ours) == len(theirs)
        return float(np.linalg.norm(np.subtract(ours, theirs)) / np.linalg.norm(theirs))
    if output == "entities":
        assert [entity | {"score": 0} for entity in ours] == [entity | {"score": 0} for entity in theirs]
        return max((abs(a["score"] - b["score"]) for a, b in zip(ours, theirs, strict=True)), default=0)
    if output in ("score", "scores"):
        assert np.shape(ours) == np.shape(theirs)
        return float(np.abs(np.subtract(ours, theirs)).max())
    assert ours == theirs
    return 0


def compare(server, model, question, expected) -> float:
    """Holds modelet's answer to the library's, and returns the worst difference."""
    answer, worst = ask(server, model, question), 0.0
    for output, rows in expected.items():
        tolerance = VECTOR_TOLERANCE if output == "embedding" else SCORE_TOLERANCE
        for name, ours, theirs in zip(question["texts"], answer[output], rows, strict=True):
            try:
                found = difference(output, ours, theirs)
                assert found <= tolerance, f"off by {found}"
            except AssertionError as error:
                asked = {key: value for key, value in question.items() if key != "texts"}
                shown = f"{str(ours)[:1500]}\n{str(theirs)[:1500]}"
                raise AssertionError(f"{output} of {name!r}, with {asked}: {error}\n{shown}") from None
            worst = max(worst, found)
    return worst
