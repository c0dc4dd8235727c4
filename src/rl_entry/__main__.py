from rl_entry.cli import main

main()
