from benchmarks.in_sglang import memory, scheduler, tokenizer

metadata = tokenizer.measure()
for page_size in (1, 16):
    scheduler.measure(metadata, page_size)
memory.measure(metadata)
