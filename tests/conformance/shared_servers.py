"""The servers that every module of an engine's tests shares. Each starts on first use."""

from contextlib import ExitStack

from tests.conformance.rig import enforcing_server, require, serving
from tests.support.servers import free_ports

CAPACITY = 1024
"""The tokens that the observing server's cache holds."""


class SharedServers:
    """A test leaves no switch off and no policy changed. It flushes the cache if it needs an empty one."""

    def __init__(self, tmp_path_factory):
        self._new_folder = tmp_path_factory.mktemp
        self._running, self._stack = {}, ExitStack()

    def observing(self, engine):
        def start(folder, **variables):
            variables |= {"CACHELEDGER_RELEASE": "2026.12", "CACHELEDGER_ROUTE": "chat"}
            variables |= {"CACHELEDGER_LOG_FORMAT": "json", **engine.observing_variables}
            return serving(
                folder, (*engine.observing_flags, *engine.three_layers), engine=engine, **variables
            )

        return self._rig(f"{engine.name}-observing", start)

    def enforcing(self, engine):
        def start(folder, **variables):
            variables |= engine.enforcing_variables
            return enforcing_server(folder, engine.enforcing_flags, engine=engine, **variables)

        return self._rig(f"{engine.name}-enforcing", start)

    def plugin_off(self, engine):
        require(engine)
        return self._once(f"{engine.name}-off", engine.server_without_plugin)

    def close(self):
        self._running.clear()
        self._stack.close()

    def _rig(self, name, start):
        (port,) = free_ports(1)
        rig = self._once(name, lambda folder: start(folder, CACHELEDGER_ENGINE_LISTEN=port))
        rig.metrics_port = rig.metrics_port or port
        return rig

    def _once(self, name, start):
        """A server that failed to start fails each of its tests, and is not tried again."""
        if name not in self._running:
            try:
                self._running[name] = self._stack.enter_context(start(self._new_folder(name)))
            except AssertionError as failure:
                self._running[name] = failure
        if isinstance(self._running[name], AssertionError):
            raise self._running[name]
        return self._running[name]
