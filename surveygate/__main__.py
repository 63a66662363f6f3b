from surveygate.cli.app import main

main()
