from twinrec.cli.app import main

main()
