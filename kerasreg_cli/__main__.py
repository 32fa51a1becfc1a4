from kerasreg_cli.app import main

main()
