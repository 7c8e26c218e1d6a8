from benchmarks.in_sglang import front, memory, scheduler

note = front.measure()
for page_size in (1, 16):
    scheduler.measure(note, page_size)
memory.measure(note)
