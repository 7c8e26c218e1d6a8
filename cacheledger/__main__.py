from cacheledger.cli import main

main()
