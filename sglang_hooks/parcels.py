"""Our messages inside SGLang's own RPC request, which it delivers to every rank at the same step.

No HTTP route makes such a request, so a caller cannot forge one.
"""

from base64 import b64decode, b64encode
from typing import Any

from sglang_hooks.messages import Message, frame, unframe

_METHOD = "cacheledger"


def wrap(message: Message) -> Any:
    from sglang.srt.managers.io_struct import RpcReqInput

    return RpcReqInput(method=_METHOD, parameters={"message": b64encode(frame(message)).decode()})


def is_parcel(request: Any) -> bool:
    return getattr(request, "method", None) == _METHOD


def unwrap(request: Any) -> Message:
    return next(unframe(bytearray(b64decode(request.parameters["message"]))))
