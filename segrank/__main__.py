from segrank.cli.main import main

main()
