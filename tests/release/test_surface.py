from tests.release.surface import PIN, surface


def test_commands_flags_json_keys_client_and_stored_fields_are_as_pinned(tmp_path):
    """What was released may only be added to. After an addition, run `make pin`."""
    now, pinned = set(surface(tmp_path)), set(PIN.read_text().splitlines())
    changes = [f"- {line}" for line in pinned - now] + [f"+ {line}" for line in now - pinned]
    assert not changes, "\n".join(sorted(changes, key=lambda line: line[2:]))
