from confgen.cli.main import main

main()
