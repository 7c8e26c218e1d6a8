from benchmarks.in_sglang import memory, scheduler, tokenizer

note = tokenizer.measure()
for page_size in (1, 16):
    scheduler.measure(note, page_size)
memory.measure(note)
