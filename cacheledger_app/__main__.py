from cacheledger_app.cli.main import main

main()
