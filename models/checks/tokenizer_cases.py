"""Write what Python's tokenizers makes of generated strings, for the tests of models/tokenizer.

Without a folder it writes the small cases in that package's testdata. With one, it writes
thousands of cases there, for published vocabularies too.
"""

import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

from models.zoo.samples import PASSAGE, SENTENCES

PUBLISHED = """Xenova/all-MiniLM-L6-v2 sentence-transformers/all-mpnet-base-v2
    sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 openai-community/gpt2
    google-t5/t5-small google/flan-t5-small google-bert/bert-base-cased
    google-bert/bert-base-multilingual-cased FacebookAI/roberta-base FacebookAI/xlm-roberta-base
    openai/whisper-tiny HuggingFaceTB/SmolLM2-135M-Instruct answerdotai/ModernBERT-base"""
WORDS = [*PASSAGE.split(), "I'm", "WE'LL", "don't", "3.14159", "1234567", "a_b", "x<y", "#tag"]
SPACES = [" "] * 12 + ["", "  ", "   ", "\n", "\n\n", "\t", "\r\n", " \n "]
ODD = [
    *"\x00\x07\x7f\x85\xa0\xad\u200b\u200d\u2028\u2581\u3000\ufeff\ufffd\u0130\u1e9e\u03a3\u017f",
    *("e\u0301", "\u1100\u1161\u11a8", "\ufb01", "\u2460", "\xbd", "\uff21\u0301", "\u212b"),
    *("\U0001f468\u200d\U0001f469\u200d\U0001f467", "\U0001f1e9\U0001f1ea", "\u2764\ufe0f"),
    "a" + "\u0301\u0323" * 20,
    *"\u1734\u1885\u166d\u1cf2\U000111c9\u1df9\u32ff\u2e49",  # their classes have changed
    "x" * 120,
]
# Latin, marks, Greek, Cyrillic, Arabic, Indic, Thai, punctuation, kana, Han, Hangul and emoji.
BLOCKS = [0x21, 0xA1, 0x300, 0x370, 0x400, 0x600, 0x900, 0xE00, 0x2000, 0x3040, 0x4E00, 0xAC00]
BLOCKS += [0x1F600]
LLAMA_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def sentence(rng: random.Random, specials: list[str], plain: bool) -> str:
    """Return a string of words, and unless it is plain, of all sorts of characters."""

    def piece() -> str:
        block, kind = rng.choice(BLOCKS), rng.randrange(6 if plain else 12)
        if kind < 5:
            return rng.choice(WORDS)
        if kind == 5:
            return rng.choice(specials or WORDS)
        if kind < 8:
            return rng.choice(ODD)
        return "".join(chr(block + rng.randrange(0x50)) for _ in range(rng.randint(1, 4)))

    parts = [rng.choice(["", "", " "])]
    for _ in range(rng.randrange(8)):
        parts += [piece(), rng.choice(SPACES)]
    return "".join(parts[: len(parts) - rng.randrange(2)])


def cases(tokenizer: Any, count: int) -> Iterator[dict[str, object]]:
    """Yield cases. Plain ones have offsets, since their characters are bytes."""
    rng = random.Random(0)
    specials = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    tokenizer.no_padding()
    for number in range(count):
        plain = number % 3 == 0
        texts = [sentence(rng, specials, plain) for _ in range(2 if number % 5 == 0 else 1)]
        limit = rng.randint(8, 16) if number % 4 == 0 else 0
        tokenizer.enable_truncation(limit) if limit else tokenizer.no_truncation()
        encoded = tokenizer.encode(*texts)
        yield dict(zip(("text", "pair"), texts, strict=False)) | {
            "maxLength": limit,
            "ids": encoded.ids,
            "typeIDs": encoded.type_ids,
            "tokens": encoded.tokens,
            "offsets": encoded.offsets if plain and "".join(texts).isascii() else [],
            "decoded": tokenizer.decode(encoded.ids),
        }


def vocabulary(space: str, extra: list[str]) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Return letters, and the merges that spell some words from the left."""
    tokens, merges = ["<unk>", "<s>", "</s>", space, *extra, *map(chr, range(33, 127))], []
    for word in " ".join(SENTENCES).split()[:20]:
        spelled = space + word
        merges += [(spelled[:end], spelled[end]) for end in range(1, len(spelled))]
    tokens += [a + b for a, b in merges]
    return {t: k for k, t in enumerate(dict.fromkeys(tokens))}, list(dict.fromkeys(merges))


def made(model: Any, normalizer: Any, splitters: list[Any], processor: Any, decoder: Any) -> Any:
    """Return a tokenizer, with added tokens of each kind."""
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer, tokenizer.post_processor = normalizer, processor
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(splitters), decoder
    tokenizer.add_special_tokens(["<s>", "</s>", AddedToken("<mask>", lstrip=True)])
    tokenizer.add_tokens([AddedToken("clay", single_word=True), AddedToken("<|end|>", rstrip=True)])
    return tokenizer


def small() -> Iterator[tuple[str, Any]]:
    """Yield tokenizers that have every component between them."""
    n, p, d, mark = normalizers, pre_tokenizers, decoders, "\u2581"
    template = processors.TemplateProcessing(
        "<s> $A", "<s> $A </s>:1 $B:1", [("<s>", 1), ("</s>", 2)]
    )
    fallback = vocabulary(mark, [f"<0x{b:02X}>" for b in range(256)])
    llama = models.BPE(*fallback, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    spelled = d.Sequence([d.Replace(mark, " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1)])
    marked = n.Sequence([n.Prepend(mark), n.Replace(" ", mark)])
    yield "byte-fallback", made(llama, marked, [], template, spelled)

    scores = [(token, -1 - (k * 7 % 11) / 4) for token, k in fallback[0].items()]
    first = [p.Digits(), p.Metaspace(prepend_scheme="first", split=False)]
    tidy = n.Sequence([n.Nmt(), n.NFKC(), n.Strip(), n.Replace(Regex(" {2,}"), " ")])
    yield "unigram", made(models.Unigram(scores, 0, True), tidy, first, None, spelled)

    letters = vocabulary("\u0120", sorted(p.ByteLevel.alphabet()))
    words = [p.Split(Regex(LLAMA_WORDS), "isolated"), p.ByteLevel(False, use_regex=False)]
    both = processors.Sequence([processors.ByteLevel(trim_offsets=False), template])
    model = models.BPE(*letters, ignore_merges=True)
    yield "byte-level", made(model, n.NFC(), words, both, d.ByteLevel())

    roberta = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    nested = [p.Split(Regex(r" ?[^(\s|[.,!?])]+"), "merged_with_next", True), p.ByteLevel()]
    yield "roberta", made(models.BPE(*letters), None, nested, roberta, d.ByteLevel())

    pieces = vocabulary("##", [f"##{c}" for c in "abcdefghilmnoprstu"] + WORDS[:30])[0]
    bert = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    model = models.WordPiece(pieces, unk_token="<unk>")
    yield "word-piece", made(model, n.BertNormalizer(), [p.BertPreTokenizer()], bert, d.WordPiece())

    ended = vocabulary("_", [f"{c}</w>" for c in "adenrst"])
    model = models.BPE(*ended, unk_token="<unk>", end_of_word_suffix="</w>")
    bare = n.Sequence([n.NFKD(), n.StripAccents(), n.Lowercase()])
    cuts = [p.Punctuation("merged_with_previous"), p.Whitespace(), p.CharDelimiterSplit("x")]
    yield "suffixes", made(model, bare, cuts, None, d.BPEDecoder())


def main() -> None:
    """Write a file for each tokenizer."""
    folder, count, chosen = Path(__file__).parents[1] / "tokenizer" / "testdata", 60, list(small())
    if sys.argv[1:]:
        folder, count = Path(sys.argv[1]), 3000
        published = tokenizers.Tokenizer.from_pretrained
        chosen += [(name.partition("/")[2], published(name)) for name in PUBLISHED.split()]
    folder.mkdir(parents=True, exist_ok=True)
    for name, tokenizer in chosen:
        file = {
            "about": "Generated by python -m models.checks.tokenizer_cases. Do not edit.",
            "tokenizer": json.loads(tokenizer.to_str()),
            "cases": list(cases(tokenizer, count)),
        }
        (folder / f"{name}.json").write_text(json.dumps(file, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
