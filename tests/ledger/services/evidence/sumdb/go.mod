module cacheledger.test/sumdb

go 1.22.0

require golang.org/x/mod v0.22.0
