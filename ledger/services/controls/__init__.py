"""Controls: the kill switches and purges that engines obey, with the rules that trigger them.

A purge goes through `purges` (the service), `changes` (the admin log), `publisher` (signed, to the engines),
`acknowledgements` (what each replica reported) and `watcher` (which closes it once all have reported).
"""
