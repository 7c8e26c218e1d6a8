"""Decodes a prompt's tokens to bytes, so that text can be located in it without tokenising again."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_UNKNOWN = b"\xff"  # Never valid in UTF-8, so no text matches inside a placeholder.


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves, and the others as code points from 256 up."""
    hidden = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
    return {256 + index: byte for index, byte in enumerate(hidden)}


class _TokenBytes(dict[int, bytes]):
    def __missing__(self, token: int) -> bytes:
        return _UNKNOWN


class Vocabulary:
    """Each token's bytes, for byte-level BPE and SentencePiece vocabularies."""

    def __init__(self, tokens: Mapping[str, int], control: Iterable[int]) -> None:
        """`control` lists the added tokens, such as `<|im_end|>`, whose text needs no decoding."""
        self.control = frozenset(control)
        self.table = _TokenBytes()
        alphabet = _byte_level_alphabet() if "Ġ" in tokens and "Ċ" in tokens and "▁" not in tokens else None
        for text, token in tokens.items():
            if token in self.control:
                data = text.encode()
            elif alphabet:
                data = text.translate(alphabet).encode("latin-1", "replace")
            elif byte := _BYTE_TOKEN.fullmatch(text):
                data = bytes.fromhex(byte[1])
            else:
                data = text.replace("▁", " ").encode()
            self.table[token] = data or _UNKNOWN

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> "Vocabulary":
        """The vocabulary of a Hugging Face tokenizer."""
        control = {*getattr(tokenizer, "added_tokens_decoder", ()), *tokenizer.all_special_ids}
        return cls(tokenizer.get_vocab(), control)


class TokenOffsets:
    """One prompt as bytes, with a mapping between byte offsets and token positions."""

    def __init__(self, vocabulary: Vocabulary, tokens: Sequence[int]) -> None:
        parts = list(map(vocabulary.table.__getitem__, tokens))
        self.text = b"".join(parts)
        self._ends = list(accumulate(map(len, parts)))
        self._tokens = tokens
        self._control = vocabulary.control

    def token_at(self, byte: int) -> int:
        """The position of the token that holds this byte; the prompt's length past its end."""
        return bisect_right(self._ends, byte)

    def byte_at(self, position: int) -> int:
        return self._ends[min(position, len(self._ends)) - 1] if position and self._ends else 0

    def inside_control(self, byte: int) -> bool:
        position = self.token_at(byte)
        return self._tokens[position] in self._control and byte != self.byte_at(position)

    def is_followed_by_control(self, byte: int) -> bool:
        """Whether a control token, or the prompt's end, comes next, white space aside."""
        ahead = self.text[byte : byte + 16]
        position = self.token_at(byte + len(ahead) - len(ahead.lstrip()))
        return position == len(self._tokens) or self._tokens[position] in self._control
