"""The SGLang adapter for `cacheledger.engine`. SGLang loads it through `plugin.load`."""
