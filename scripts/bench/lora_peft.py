"""Prints the seconds that PEFT takes to load, merge and save: python -m bench.lora_peft BASE ADAPTER OUT"""

import sys
import time


def main(base: str, adapter: str, out: str) -> None:
    import bitsandbytes  # noqa: F401 (PEFT would import it while the clock runs)
    from peft import PeftModel  # only in the frameworks environment
    from transformers import LlamaForCausalLM, logging

    logging.disable_progress_bar()
    start = time.perf_counter()
    PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained(base), adapter).merge_and_unload().save_pretrained(out)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
