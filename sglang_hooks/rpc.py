"""Our messages inside SGLang's own RPC request, which it delivers to every rank at the same step.

No HTTP route makes such a request, so a caller cannot forge one.
"""

from base64 import b64decode, b64encode
from typing import Any

from cacheledger.engine.messages import PipeMessage, decode_messages, encode_message

_METHOD = "cacheledger"


def to_rpc_request(message: PipeMessage) -> Any:
    from sglang.srt.managers.io_struct import RpcReqInput

    return RpcReqInput(method=_METHOD, parameters={"message": b64encode(encode_message(message)).decode()})


def is_our_rpc_request(request: Any) -> bool:
    return getattr(request, "method", None) == _METHOD


def from_rpc_request(request: Any) -> PipeMessage:
    return next(decode_messages(bytearray(b64decode(request.parameters["message"]))))
