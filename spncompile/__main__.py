from spncompile.cli import main

main(prog_name="spncompile")
