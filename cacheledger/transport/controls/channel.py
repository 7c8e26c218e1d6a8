"""Opens the controls channel that a home is configured for: Kafka if it has a URL, and otherwise files."""

from pathlib import Path

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.home import Home
from cacheledger.transport.controls.file_channel import FileChannel
from cacheledger.transport.controls.protocol import ChannelKey, ControlsChannel

__all__ = ["ChannelKey", "ControlsChannel", "controls_folder", "open_channel"]


def open_channel(home: Home, clock: Clock = SYSTEM_CLOCK) -> ControlsChannel:
    if home.kafka_url is None:
        return FileChannel(controls_folder(home), clock)
    # Imported here so that a process with no Kafka URL never loads the Kafka client.
    from cacheledger.transport.controls.kafka_channel import KafkaChannel

    return KafkaChannel(home.kafka_url, clock)


def controls_folder(home: Home) -> Path:
    return home.folder / "controls"
