"""Writes testdata/tokenizers/: a small tokenizer with the rules of each family, as transformers saves it.

Each folder's answers.json has what the tokenizer's own library says: its tokens, and the ids of each of texts.json.
It needs scripts/requirements/frameworks.txt, and the packages sentencepiece and protobuf.
"""

import io
import json
import shutil
from pathlib import Path
from typing import Any

import sentencepiece
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import answers

FOLDER = answers.TESTDATA / "tokenizers"
TEXTS = [
    "The miller's daughter didn't say it; THEY'LL ask, and we've 1234567 sacks, 3.14159 tons or 20 000 stones.",
    "def parseHTTPHeader(self, x=12):\n\tif x >= 100:\r\n        return a/b  # why?!\n\n\n    pass;\n//path/to\n/x",
    "Übergrößen, déjà vu, naïve. Привет, мир! Καλημέρα. 今日は晴れです。你好,世界 ١٢٣٤ ½ 안녕하세요",
    "नमस्ते दुनिया, किताबें हिन्दी में हैं। สวัสดีครับ ที่นี่ 🦙🦙 👩‍👩‍👧 a\u00a0b\u3000c",
    "one  two   three    four \n five \t\t six...  (seven)  'eight' \n\n",
    "Words never seen: quixotic zephyrs vex 9081726354 jackdaws; ζ ☃ \U0001d11e.",
]
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = "|".join([ENDINGS, LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES])
CASED_WORDS = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
SIGNS = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
TEKKEN = "|".join([*CASED_WORDS, r"\p{N}", SIGNS, SPACES])
O200K = "|".join([*(f"{word}{ENDINGS}?" for word in CASED_WORDS), r"\p{N}{1,3}", SIGNS, SPACES])
TO_BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")


def train_byte_level() -> dict[str, Any]:
    """Learns from overlapping scraps, not from words, so that other rules for splitting would give other tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = TO_BYTES
    scraps = [text[start : start + 3] for text in TEXTS[:-1] for start in range(len(text))]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(scraps, trainers.BpeTrainer(vocab_size=640, initial_alphabet=alphabet))
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def train_sentencepiece(**options: Any) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:-1]),
        model_writer=model,
        model_type="bpe",
        vocab_size=560,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def save(name: str, tokenizer: Any, special: list[str], model_type: str = "llama", chat: str = "") -> None:
    """Saves a tokenizer as a fine-tune would: with chat markers, and a new word."""
    folder = FOLDER / name
    tokenizer.add_tokens([AddedToken(text, special=True) for text in special], special_tokens=True)
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    tokenizer.save_pretrained(folder)
    write_json(folder / "tokenizer.json", json.loads((folder / "tokenizer.json").read_text("utf-8")))
    config = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
    config.pop("vocab_file", None)  # a path on the machine that saves it
    write_json(folder / "tokenizer_config.json", config)
    write_json(folder / "config.json", {"model_type": model_type})
    chat = chat or f"{special[0]}user\nHi <think> there{special[-1]}\n"
    record = {
        "tokens": tokenizer.convert_ids_to_tokens(range(len(tokenizer))),
        "special": sorted(i for i, token in tokenizer.added_tokens_decoder.items() if token.special),
        "bos": tokenizer.bos_token_id,
        "eos": tokenizer.eos_token_id,
        "ids": [tokenizer.encode(text) for text in [*TEXTS, chat]],
        "more_texts": [chat],
    }
    write_json(folder / "answers.json", record)


def with_rules(rules: list[Any], bos: str, eos: str, adds_bos: bool = False, ignore_merges: bool = False) -> Any:
    tokenizer = Tokenizer(models.BPE(**BYTE_LEVEL, ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(rules)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([bos, eos])
    steps: list[Any] = [processors.ByteLevel()]
    if adds_bos:
        steps.append(processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]))
    tokenizer.post_processor = processors.Sequence(steps)
    return transformers.TokenizersBackend(tokenizer_object=tokenizer, bos_token=bos, eos_token=eos)


def split_by(pattern: str) -> list[Any]:
    return [pre_tokenizers.Split(Regex(pattern), "isolated"), TO_BYTES]


def save_sentencepiece(name: str, model: bytes) -> Path:
    folder = FOLDER / name
    folder.mkdir()
    (folder / "tokenizer.model").write_bytes(model)
    original = sentencepiece.SentencePieceProcessor(model_proto=model)
    every_id = range(len(original))
    record = {
        "tokens": [original.id_to_piece(i) for i in every_id],
        "scores": [original.get_score(i) for i in every_id],
        "special": [i for i in every_id if original.is_control(i) or original.is_unknown(i)],
        "bos": original.bos_id(),
        "eos": original.eos_id(),
        "ids": [original.encode(text, add_bos=True) for text in TEXTS],
        "more_texts": [],
    }
    write_json(folder / "answers.json", record)
    return folder


def byte_level_families() -> None:
    chat_ml = ["<|im_start|>", "<|im_end|>"]
    save("gpt2", transformers.GPT2Tokenizer(**BYTE_LEVEL), chat_ml, "gpt2")
    save("qwen2", transformers.Qwen2Tokenizer(**BYTE_LEVEL), chat_ml, "qwen2")
    save("qwen3.5", transformers.Qwen3_5Tokenizer(**BYTE_LEVEL), chat_ml, "qwen3_5")
    digits = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    save("smollm", with_rules(digits, "<|im_start|>", "<|im_end|>"), chat_ml)
    llama3 = with_rules(split_by(LLAMA3), "<|begin_of_text|>", "<|end_of_text|>", adds_bos=True, ignore_merges=True)
    save("llama3", llama3, ["<|eom_id|>", "<|eot_id|>"])
    matches = [pre_tokenizers.Split(Regex(LLAMA3), "removed", invert=True), TO_BYTES]
    save("phi4", with_rules(matches, "<|endoftext|>", "<|im_end|>"), chat_ml, "phi3")
    tekken = with_rules(split_by(TEKKEN), "<s>", "</s>", adds_bos=True, ignore_merges=True)
    save("mistral3", tekken, ["[INST]", "[/INST]"], "mistral3")
    harmony = with_rules(split_by(O200K), "<|startoftext|>", "<|return|>", ignore_merges=True)
    save("gpt-oss", harmony, ["<|start|>", "<|call|>", "<|end|>"], "gpt_oss")


def sentencepiece_families() -> None:
    llama = save_sentencepiece("llama2-model", train_sentencepiece())
    llama2 = transformers.LlamaTokenizer.from_pretrained(llama, add_bos_token=True)
    # No text follows a special token: llama.cpp would put a space before it, and transformers 5 would not.
    save("llama2", llama2, ["[INST]", "[/INST]"], chat="Hi[/INST]<think>")

    # transformers 4 saved the same rules as normalizers. Phi-3's chat markers take the white space after them.
    old = transformers.LlamaTokenizer.from_pretrained(llama, add_bos_token=False).backend_tokenizer
    old.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    old.pre_tokenizer = None
    markers = [AddedToken(text, special=True, rstrip=True) for text in ("<|system|>", "<|user|>", "<|end|>")]
    old.add_special_tokens(markers)
    phi3 = transformers.TokenizersBackend(tokenizer_object=old, bos_token="<s>", eos_token="<|endoftext|>")
    save("phi3", phi3, ["<|endoftext|>"], "phi3", chat="<|user|>\nHi there<|end|>\n")

    gemma_model = train_sentencepiece(
        add_dummy_prefix=False,
        user_defined_symbols=["\n", "\n\n", "▁▁", "▁▁▁", "▁▁▁▁"],
        **{"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "bos_piece": "<bos>", "eos_piece": "<eos>"},
    )
    gemma = save_sentencepiece("gemma-model", gemma_model)
    for name, turn in (("gemma3", ["<start_of_turn>", "<end_of_turn>"]), ("gemma4", ["<|turn>", "<turn|>"])):
        save(name, transformers.GemmaTokenizer.from_pretrained(gemma, add_bos_token=True), turn, name)


shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir()
write_json(FOLDER / "texts.json", TEXTS)
BYTE_LEVEL = train_byte_level()
byte_level_families()
sentencepiece_families()
