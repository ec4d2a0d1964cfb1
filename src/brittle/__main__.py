from brittle.cli.main import main

main()
