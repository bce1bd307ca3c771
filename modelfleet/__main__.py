from modelfleet.cli.main import main

main(prog_name="modelfleet")
