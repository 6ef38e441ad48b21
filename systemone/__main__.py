from systemone.cli import main

main(prog_name="systemone")
