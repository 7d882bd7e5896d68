from raysim.cli import main

main()
