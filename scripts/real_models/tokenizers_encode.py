"""Prints the ids that a tokenizer.json gives each text of a JSON list. It runs with the frameworks' packages."""

import json
import sys
from pathlib import Path


def main() -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(sys.argv[1])
    texts = json.loads(Path(sys.argv[2]).read_text("utf-8"))
    json.dump([tokenizer.encode(text).ids for text in texts], sys.stdout)


if __name__ == "__main__":
    main()
