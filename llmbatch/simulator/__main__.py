from llmbatch.simulator.process import main

main()
