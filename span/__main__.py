from span.cli.main import main

main()
