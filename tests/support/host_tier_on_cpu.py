"""An SGLang plugin that replaces the CUDA streams and copy kernels of its host tier with plain copies.

With it a CPU server runs SGLang's own host and storage tiers: their keys, controller, threads and files.
"""

from pathlib import Path

FLAGS = (
    *("--enable-hierarchical-cache", "--hicache-ratio", "2", "--hicache-write-policy", "write_through"),
    *("--hicache-io-backend", "direct", "--hicache-mem-layout", "layer_first"),
)


def install(folder):
    """Makes `folder` a place on the path where SGLang finds this plugin."""
    (info := folder / "host_tier_on_cpu-0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: host-tier-on-cpu\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[sglang.srt.plugins]\nhost_tier_on_cpu = host_tier_on_cpu:load\n")
    (folder / "host_tier_on_cpu.py").write_text(Path(__file__).read_text())
    return folder


def load():
    import torch
    from sglang.srt.mem_cache.pool_host import common
    from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost

    torch.cpu.Event.__init__ = lambda *_, **__: None
    torch.cpu.Event.elapsed_time = lambda *_: 1.0
    torch.cpu.Stream.synchronize = torch.cpu.Stream.wait_event = lambda *_: None
    common._cuda_host_register = lambda *_, **__: None
    MHATokenToKVPoolHost.backup_from_device_all_layer = _back_up
    MHATokenToKVPoolHost.load_to_device_per_layer = _load_back
    # A read from storage allocates pinned memory, which needs a GPU's driver.
    MHATokenToKVPoolHost.pin_memory = property(lambda _: False, lambda *_: None)


def _back_up(host, device, host_slots, device_slots, *_, **__):
    for layer in range(host.layer_num):
        host.k_buffer[layer][host_slots] = device.k_buffer[layer][device_slots]
        host.v_buffer[layer][host_slots] = device.v_buffer[layer][device_slots]


def _load_back(host, device, host_slots, device_slots, layer, *_, **__):
    device.k_buffer[layer][device_slots] = host.k_buffer[layer][host_slots]
    device.v_buffer[layer][device_slots] = host.v_buffer[layer][host_slots]
