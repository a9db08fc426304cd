from rillfold.cli import main

main()
