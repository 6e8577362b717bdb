from coevo.cli import main

main()
