"""Run by SGLang's own Python. Sends one prompt twice to an offline engine, then shuts it down."""

import json
import sys

import sglang

if __name__ == "__main__":
    with sglang.Engine(
        model_path=sys.argv[1],
        device="cpu",
        attention_backend="torch_native",
        dtype="float32",
        disable_overlap_schedule=True,
        grammar_backend="none",
        max_total_tokens=512,
        context_length=512,
    ) as engine:
        sampling = {"temperature": 0, "max_new_tokens": 8, "ignore_eos": True}  # Those of a server's warm-up.
        answers = [
            engine.generate(input_ids=list(range(1000, 1040)), sampling_params=sampling) for _ in range(2)
        ]
    print(json.dumps([each["meta_info"] for each in answers]))
