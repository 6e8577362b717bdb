from coevo.terminal.cli import main

main()
