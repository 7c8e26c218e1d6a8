"""Plain PyTorch versions of the functions in `vllm._cpu_ops` that serving a small text model calls.

A batch has one row for each request. `slots` gives each row's place in the runner's per-request tables,
and `starts` gives where its tokens begin in the batch.
"""

import torch
from vllm import _cpu_ops
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

KERNELS = []


def kernel(function):
    KERNELS.append(function)
    return function


def install():
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    for function in KERNELS:
        assert hasattr(_cpu_ops, function.__name__), f"vLLM has no kernel {function.__name__}"
        setattr(_cpu_ops, function.__name__, function)


def spans(slots, starts):
    """Each row's number, its slot, and the start and end of its tokens."""
    edges = starts.tolist()
    return [(row, slot, edges[row], edges[row + 1]) for row, slot in enumerate(slots.tolist())]


@kernel
def cpu_attn_get_scheduler_metadata(**_):
    return None


@kernel
def cpu_attn_reshape_and_cache(key, value, keys, values, slots, isa, **_):
    keep = slots >= 0
    block, offset = slots[keep] // keys.shape[2], slots[keep] % keys.shape[2]
    keys[block, :, offset] = key[: len(slots)][keep]
    values[block, :, offset] = value[: len(slots)][keep]


@kernel
def cpu_attention_with_kv_cache(
    *,
    query,
    key_cache,
    value_cache,
    output,
    query_start_loc,
    seq_lens,
    scale,
    causal,
    alibi_slopes,
    sliding_window,
    block_table,
    softcap,
    s_aux,
    **_,
):
    assert causal and alibi_slopes is None and sliding_window == -1 and not softcap and s_aux is None
    for row, length, start, end in spans(seq_lens, query_start_loc):
        blocks = block_table[row, : -(-length // key_cache.shape[2])].long()
        k, v = (c[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length] for c in (key_cache, value_cache))
        mask = torch.arange(length) <= torch.arange(length - (end - start), length)[:, None]
        q = query[start:end].transpose(0, 1)[None]
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
        output[start:end] = out[0].transpose(0, 1)


@kernel
def gather_block_table_cpu(table, out, slots, counts, padded):
    for row, slot in enumerate(slots.tolist()):
        out[row, : counts[slot]] = table[slot, : counts[slot]]


@kernel
def compute_slot_mapping_cpu(table, out, slots, starts, positions, size, enabled, pad):
    out.fill_(pad)
    for _, slot, start, end in spans(slots, starts) if enabled else ():
        at = positions[start:end]
        out[start:end] = table[slot, at // size] * size + at % size


@kernel
def prepare_prefill_inputs_cpu(ids, upcoming, slots, starts, tokens, prefill_len, computed):
    for _, slot, start, end in spans(slots, starts):
        if (done := int(computed[slot])) < prefill_len[slot]:
            ids[start:end] = tokens[slot, done : done + end - start]  # `upcoming` is only for drafters


@kernel
def prepare_pos_seq_lens_cpu(slots, starts, computed, positions, seq_lens):
    seq_lens.zero_()
    for row, slot, start, end in spans(slots, starts):
        positions[start:end] = torch.arange(end - start) + computed[slot]
        seq_lens[row] = computed[slot] + end - start


@kernel
def combine_sampled_and_draft_tokens_cpu(
    ids, slots, last, starts, seq_lens, prefill_len, drafts, cu, total, new
):
    assert total == len(slots) and new == 1, "no speculative decoding"
    for row, slot, _, end in spans(slots, starts):
        if seq_lens[row] > prefill_len[slot]:
            ids[end - 1] = last[slot].item()
    return starts[1 : total + 1].long() - 1


@kernel
def post_update_cpu(slots, computed, last, counts, sampled, num_sampled, rejected, starts, tokens, total_len):
    for row, slot in enumerate(slots.tolist()):
        if slot < 0:
            continue
        for token in sampled[row, : num_sampled[row]].tolist():
            last[slot] = tokens[slot, total_len[slot]] = token
            total_len[slot] += 1
            if counts is not None:
                counts[slot, token] += 1
        computed[slot] += (0 if starts is None else starts[row + 1] - starts[row]) - rejected[row]


@kernel
def gumbel_sample_cpu(logits, slots, temperature, seeds, positions, scale, drafting, fp64):
    chosen = logits.argmax(-1)
    for row, slot in enumerate(slots.tolist()):
        if heat := float(temperature[slot]):
            chance = torch.Generator().manual_seed(hash((int(seeds[slot]), int(positions[row]))))
            weights = (logits[row].float() / (heat if scale else 1)).softmax(-1)
            chosen[row] = torch.multinomial(weights, 1, generator=chance)
    return chosen


@kernel
def get_prompt_logprobs_token_ids_cpu(total, starts, slots, computed, tokens):
    out = torch.zeros(total, dtype=torch.int64)
    for _, slot, start, end in spans(slots, starts):
        out[start:end] = tokens[slot, computed[slot] + 1 : computed[slot] + 1 + end - start]
    return out


@kernel
def apply_logit_bias_cpu(
    logits,
    slots,
    positions,
    num_allowed,
    allowed,
    num_biased,
    biased,
    bias,
    min_lens,
    num_stops,
    restore,
    stops,
    check_restore,
):
    assert not check_restore, "no structured output with min_tokens"
    for row, slot in enumerate(slots.tolist()):
        if count := int(num_allowed[slot]):
            logits[row] += torch.full_like(logits[row], -torch.inf).index_fill(
                0, allowed[slot, :count].long(), 0
            )
        logits[row, biased[slot, : num_biased[slot]]] += bias[slot, : num_biased[slot]]
        if positions[row] + 1 < min_lens[slot]:
            logits[row, stops[slot, : num_stops[slot]]] = -torch.inf


@kernel
def cpu_topk_topp_sampling(logits, k, p):
    logits.copy_(apply_top_k_top_p_pytorch(logits, k, p))


@kernel
def cpu_topk_sampling(logits, k):
    cpu_topk_topp_sampling(logits, k, None)


@kernel
def cpu_topp_sampling(logits, p):
    cpu_topk_topp_sampling(logits, None, p)
