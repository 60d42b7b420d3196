from hpcdash.cli.main import main

main()
