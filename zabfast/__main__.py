from zabfast._cli import main

main()
