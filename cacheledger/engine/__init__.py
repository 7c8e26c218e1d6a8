"""The code that runs inside any inference engine. An adapter, such as `vllm_hooks`, connects it to one.

A request passes through the three packages in order:

1. `frontend`, in the HTTP process, identifies the caller, segments the prompt and, in enforce mode, decides
   where the cache key forks. The result travels with the request as its `request_metadata`.
2. `scheduler` applies the forks, and writes what the cache does to a pipe, as `messages`.
3. `tracker`, a process of its own, mirrors the cache, works out who computed each cached token, and writes
   the events to the spool.

A purge arrives in `frontend.request_processor`, and `frontend.relay` passes it on. `tracker.purge_sweeper`
finds the state that it covers, `tracker.purge_coordinator` sends evict commands, and
`scheduler.evict_commands` runs them.
"""
