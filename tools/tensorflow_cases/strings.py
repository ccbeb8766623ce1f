"""Operators on strings, which are any bytes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import Case, between, floats, ints, longs, served, texts

raw, strings = tf.raw_ops, tf.strings

AWKWARD = texts(
    [
        "The quick, brown FOX's 42 [jumps] & <runs>--{far}.",
        "",
        " \t two\vwords\r\n\x0c",
        "a,,b,c d,",
        "ΟΔΟΣ Straße İı ǅ ٤٢ naïve\u00a0café\u2003日本語😀",
        b"nul\x00 Inside\x00",
        b"\xff\xfeNot \xc3 UTF-8 \xe2\x82 \x80\xf0\x9f \xed\xa0\xbd \xe0\x80\x80 \xf4\x90\x80\x80",
        "x",
    ]
)
NONE = texts([])
BLANK = texts(["", ""])

PATTERNS = [
    (r"[!\"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']", ""),
    (r"\w+", r"<\0>"),
    (r"\W", "_"),
    (r"\d|\s", "#"),
    (r"[^\d\s]+", r"\\"),
    (r"\b", "|"),
    (r"x*", "-"),
    (r"", "."),
    (r"(?i)(\pL)(o)(z)?", r"\2\1\3"),
    (r"[[:punct:][:space:]]+", " "),
    (r"[]&&[a-c--]", "*"),
    (r"\<|\>|{f|r}|,{2}|u{1,}", "$1"),
    (r"\Q[jumps]\E|\x00|\x{65e5}|\101|\0", "\0"),
    (r"\p{Greek}|\p{^L}", "?"),
    (r"^.|.$", "!"),
    (r"(?s).", "o"),
    (r"[^a-z ]", ""),
    (r"(?:a+)?(?:b|,{2})+?|(?U)c.*d|(?m)^$", "~"),
]


def changed(x: Any) -> Any:
    cased = [change(x, encoding) for change in (strings.lower, strings.upper) for encoding in ("", "utf-8")]
    return [*cased, strings.strip(x), strings.length(x), strings.length(x, "UTF8_CHAR")]


def replaced(x: Any) -> Any:
    return [
        *(strings.regex_replace(x, pattern, rewrite) for pattern, rewrite in PATTERNS),
        strings.regex_replace(x, tf.constant("[aeiou]"), tf.constant("V"), replace_global=False),
        strings.regex_full_match(x, r"x|[a-d, ]*"),
        strings.regex_full_match(x, tf.constant(r"(?s).*\w")),
    ]


def split(x: Any) -> Any:
    settings = [("", -1), ("", 0), ("", 1), ("", 2), (",", -1), (",", 2), (", ", -1), ("\0", -1)]
    older = [(" ", True), (", ", False), (",", False), ("", True)]
    return [
        *(raw.StringSplitV2(input=x, sep=separator, maxsplit=most) for separator, most in settings),
        *(raw.StringSplit(input=x, delimiter=delimiters, skip_empty=skip) for delimiters, skip in older),
    ]


def n_grams(x: Any) -> Any:
    words = strings.split(x)
    settings: list[dict[str, Any]] = [
        {"ngram_width": [1, 2, 3]},
        {"ngram_width": 3, "pad_values": ("<", ">"), "separator": "|"},
        {"ngram_width": [4, 2], "pad_values": "_", "padding_width": 1},
        {"ngram_width": 6, "pad_values": "_", "padding_width": 1, "preserve_short_sequences": True},
        {"ngram_width": 3, "preserve_short_sequences": True},
    ]
    return [[(grams := strings.ngrams(words, **each)).values, grams.row_splits] for each in settings]


def joined(x: Any, y: Any) -> Any:
    return [
        strings.join([x, "and", x], " "),
        x + y,
        "<" + y,
        strings.reduce_join(x, 0, separator=","),
        strings.reduce_join(x, [1, 0], separator="\0"),
        strings.reduce_join(x, [0, -1], keepdims=True),
        strings.reduce_join(strings.split(y), -1, separator="_"),
        tf.pad(x, [[1, 0], [1, 2]], constant_values="pad"),
        tf.map_fn(strings.upper, y),
    ]


def characters(x: Any) -> Any:
    return [
        strings.unicode_split(x, "UTF-8").to_tensor(),
        raw.UnicodeDecodeWithOffsets(input=x, input_encoding="UTF-8", errors="ignore"),
        raw.UnicodeDecode(
            input=x, input_encoding="utf8", replacement_char=63, replace_control_characters=True
        ),
        strings.unicode_transcode(x, "UTF-8", "UTF-8"),
    ]


def hashed(x: Any) -> Any:
    return [
        strings.to_hash_bucket_fast(x, 2**63 - 1),
        strings.to_hash_bucket_strong(x, 2**63 - 1, [133, -137]),
        strings.to_hash_bucket(x, 2**63 - 1),
    ]


def written(x: Any, whole: Any) -> Any:
    return [
        tf.as_string(x),
        tf.as_string(x, precision=2, width=8, fill="0"),
        tf.as_string(tf.cast(x, tf.float64), precision=0),
        tf.as_string(whole, width=4),
        tf.as_string(whole, width=4, fill="0"),
        tf.as_string(tf.cast(whole, tf.int8)),
        tf.as_string(whole > 0),
    ]


def csv(x: Any) -> Any:
    return tf.io.decode_csv(x, [tf.constant([], tf.int32), [1.5], ["none"], longs([7])], na_value="NA")


def each(*values: Any) -> list[Any]:
    """A call for each value, so that one that is rejected hides no other."""
    return [texts([value]) for value in values]


def cases() -> Iterator[Case]:
    for function in (changed, replaced, split, n_grams, characters):
        yield served(function.__name__, function, AWKWARD, NONE, BLANK)
    yield served("joined", joined, (AWKWARD.reshape(2, 4), AWKWARD[4:]), (AWKWARD.reshape(4, 2), AWKWARD[:3]))
    noise = bytes(between(0, 256, 260).astype(np.uint8))
    lengths = [*range(70), 127, 128, 129, 191, 192, 193, 256, 260]
    yield served("hashed", hashed, texts([noise[:length] for length in lengths]), NONE)
    spans = [(0, 3), (2, 99), (-2, 1), (-8, 3), (1, -1), (-1, -1), (8, 1), (9, 1), (-9, 1), (30, 1), (-30, 1)]
    for unit in ("BYTE", "UTF8_CHAR"):
        yield served(
            f"substring_{unit.lower()}",
            lambda x, start, length, unit=unit: strings.substr(x, start, length, unit=unit),
            *((texts(["naïve 日本", "a\0cdefgh"]), ints(start), ints(length)) for start, length in spans),
            forms=["v2"],
        )
    yield served(
        "strict_unicode",
        lambda x, points: [
            strings.unicode_decode(x, "UTF-8", errors="strict").to_tensor(),
            strings.unicode_encode(points, "UTF-8", errors="strict"),
        ],
        *(
            (texts([x]), ints([[point]]))
            for x, point in [("é", 0), (b"\xc3", 65), ("a", 0xD800), ("a", 0xFFFF)]
        ),
        forms=["v2"],
    )
    yield served(
        "lenient_unicode",
        lambda x: [strings.unicode_encode(x, "UTF-8", errors=errors) for errors in ("replace", "ignore")],
        ints([[65, 0xD800, 0x1F600], [-1, 0x110000, 0xFDD0]]),
        forms=["v2"],
    )
    numbers = floats([0, -0.0, 0.125, 2.5, -1234.5678, 1e20, np.inf, -np.inf, np.nan])
    yield served("written", written, (numbers, ints([0, -5, 123, 123456])), forms=["v2"])
    spellings = [
        "12",
        " -7\t",
        "+3",
        "007",
        "1.",
        ".5",
        "-1e3",
        "1e99",
        "inf",
        "-Infinity",
        "NaN",
        "2147483648",
    ]
    spellings += ["", " ", "1 2", "1,5", "12\0", "abc", "1e", "--1", "+-1", "1_000", "1f", "0." + "3" * 40]
    for dtype in (tf.float32, tf.int32):
        yield served(
            f"parsed_{dtype.name}",
            lambda x, t=dtype: strings.to_number(x, t),
            *each(*spellings),
            forms=["v2"],
        )
    yield served(
        "base64",
        tf.io.decode_base64,
        *each("AP_-YQ==", "AP_-YQ", "AP_-YWI=", "", "AP_-YR", "AP/+", "A", "YQ=", "YQ==\n", "Y Q", "===="),
        forms=["v2"],
    )
    yield served(
        "raw_bytes",
        lambda x: [
            tf.io.decode_raw(x, tf.uint8),
            tf.io.decode_raw(x, tf.int16, False),
            tf.io.decode_raw(x, tf.float32),
        ],
        texts([floats([1, -2]).tobytes(), bytes(8)]),
        *(BLANK, texts([b"1234", b"12345678"]), texts([b"123"])),
        forms=["v2"],
    )
    yield served(
        "csv",
        csv,
        texts(["1,2.5,word,4", '2,,"a,""b""",', " 3 ,NA,NA,NA", '4,1,"","5"']),
        *each(
            ",1,a,1", "1,1,a", "1,1,a,1,1", "x,1,a,1", '1,1,a"b,1', '1,1,"a,1', '1,1,"a"b,1', "", "1,1,a,1\n"
        ),
        forms=["v2"],
    )
    yield served(
        "csv_columns",
        lambda x: tf.io.decode_csv(x, [[""], [0]], ";", use_quote_delim=False, select_cols=[1, 3]),
        *each('a;"b;c;4;e', "a;b;c;", "a;b;c", "a;b;c;4;e\nf"),
        forms=["v2"],
    )
