from fwl_cli.cli.app import main

main()
